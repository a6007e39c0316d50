"""Budgets, the host's limits, and what happens when memory runs short."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_fryer.errors import FindingError
from gpu_fryer.host.memory import Host
from gpu_fryer.planning import budget
from gpu_fryer.planning.budget import HostBudget, Share, plan
from gpu_fryer.planning.precisions import PRECISIONS
from gpu_fryer.processes.protocol import DeviceFacts
from gpu_fryer.units import GIB, MIB
from gpu_fryer_kernels.matmul import layout as layouts

sizes = st.integers(0, 300 * 1024).map(lambda mib: mib * MIB)


def device(free_bytes, unified=False):
    return DeviceFacts(free_bytes, unified, (9, 0), 132)


@given(
    request=sizes | st.floats(0, 1).map(Share),
    facts=st.builds(device, sizes, st.booleans()),
    host=st.builds(HostBudget, sizes, st.just("a limit"), st.integers(1, 16)),
    oom_kills=st.integers(0, 3),
)
def test_no_budget_exceeds_its_limits(request, facts, host, oom_kills):
    try:
        planned = plan(request, facts, host, oom_kills)
    except FindingError as refusal:
        assert "is needed" in str(refusal)
        assert "available" in str(refusal)
        return
    assert planned >= budget.MIN_DEVICE_BYTES
    assert host.need_bytes <= host.available_bytes
    if facts.unified:
        taken = planned * host.workers
        assert taken + host.need_bytes + budget.UNIFIED_RESERVE_BYTES <= host.available_bytes
        assert isinstance(request, int) or taken <= host.available_bytes / 2
    else:
        assert planned + budget.DEVICE_RESERVE_BYTES <= facts.free_bytes
        assert isinstance(request, int) or planned <= facts.free_bytes * request.fraction
    assert isinstance(request, Share) or planned <= request


@given(
    st.sampled_from(list(PRECISIONS)),
    st.integers(1, 400),
    st.integers(budget.MIN_DEVICE_BYTES, 600 * GIB),
)
def test_the_matrices_fit_the_budget_and_fill_it(precision, sm_count, budget_bytes):
    layout = layouts.choose(precision, sm_count, budget_bytes - layouts.WORKSPACE_BYTES)
    used = layout.operand_bytes + (layout.slots + 1) * layout.product_bytes
    assert 0.95 * layout.arena_bytes <= used <= layout.arena_bytes
    assert layout.slots >= layouts.MIN_SLOTS
    assert layout.shape.k >= layouts.MIN_K
    assert all(size % 128 == 0 for size in (layout.shape.m, layout.shape.n, layout.shape.k))


def test_an_h100_gets_the_shapes_that_were_fastest_on_it():
    shapes = [layouts.choose(name, 132, 70 * GIB).shape for name in ("bf16", "fp8")]
    assert [(s.m, s.n, s.k) for s in shapes] == [(4224, 8192, 65536), (8448, 8192, 65536)]


def test_unified_memory_follows_the_host_and_not_cudas_free_figure():
    host = HostBudget(110 * GIB, "MemAvailable", 1)
    assert plan(Share(0.9), device(42 * GIB, unified=True), host) == 55 * GIB
    with pytest.raises(FindingError, match=r"12\.0 GiB of unified memory \(a cgroup\) is needed"):
        plan(12 * GIB, device(103 * GIB, unified=True), HostBudget(8 * GIB, "a cgroup", 1))


def test_cgroup_v2_takes_the_tightest_level_and_counts_reclaimable_cache(host):
    assert Host(host.root).headroom() == (64 * GIB, "MemAvailable")
    host.limit("job/step", most=32 * GIB, current=GIB)
    host.limit("job", most=20 * GIB, high=16 * GIB, current=14 * GIB, inactive_file=3 * GIB)
    room = Host(host.root).headroom()
    assert room.available_bytes == 5 * GIB
    assert room.limited_by.endswith("/sys/fs/cgroup/job")


def test_active_page_cache_is_room_unless_it_is_mapped(host):
    host.limit("job", most=16 * GIB, current=16 * GIB)
    stat = f"inactive_file {GIB}\nactive_file {14 * GIB}\nfile_mapped {2 * GIB}"
    host.write("sys/fs/cgroup/job/memory.stat", stat)
    assert Host(host.root).headroom().available_bytes == 13 * GIB


def test_the_mount_that_holds_our_cgroup_is_found_among_others(host):
    host.limit("step", most=GIB)
    host.write("proc/self/cgroup", "0::/a\\x2db/step\n")
    host.write(
        "proc/self/mountinfo",
        "30 1 0:26 /a\\134x2db /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
        "31 1 0:26 /../.. /host/cgroup rw - cgroup2 cgroup2 rw\n"
        "32 1 0:27 / /odd\fname rw - tmpfs tmpfs rw\n",
    )
    assert Host(host.root).headroom().available_bytes == GIB


def test_cgroup_v1_wins_on_a_hybrid_host_and_the_last_mount_is_the_live_one(host):
    host.limit("job/step", most=GIB)
    host.write("proc/self/cgroup", "5:cpu,memory:/docker/abc\n0::/job/step\n")
    host.write(
        "proc/self/mountinfo",
        "30 1 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
        "31 1 0:27 / /stale rw shared:1 - cgroup cgroup rw,cpu,memory\n"
        "32 1 0:27 /docker/abc /live rw shared:1 - cgroup cgroup rw,cpu,memory\n",
    )
    host.write(
        "live/memory.stat", f"hierarchical_memory_limit {8 * GIB}\ntotal_inactive_file {GIB}"
    )
    host.write("live/memory.usage_in_bytes", 3 * GIB)
    host.write("live/memory.oom_control", "under_oom 0\noom_kill 4\n")
    assert Host(host.root).headroom().available_bytes == 6 * GIB
    assert Host(host.root).oom_kills() == 4


@pytest.mark.parametrize("limit", ["cgroup", "--host-memory"])
def test_too_little_host_memory_is_refused_with_the_figures_before_any_worker(burn, host, limit):
    if limit == "cgroup":
        host.limit("job", most=900 * MIB)
    flags = [] if limit == "cgroup" else [limit, "900M"]
    done = burn("--simulate", 4, *host.flags, *flags).finish()
    assert done.statuses == ["inconclusive"] * 4
    message = done.finding("NotEnoughMemory")["message"]
    assert "984 MiB of host memory is needed for 4 worker(s), and 900 MiB is available" in message
    assert limit in message
    assert not done.of_type("worker")


def test_the_burn_stops_and_reports_when_the_hosts_reserve_goes(burn, host):
    running = burn("1h", "--simulate", 2, *host.flags)
    running.until("progress", second=2)
    host.available(100 * MIB)
    done = running.finish()
    assert done.codes() == {"HostMemoryLow"}
    assert done.events[-3]["host_available_min_bytes"] == 100 * MIB


def test_a_small_budget_still_gives_a_healthy_burn(burn):
    done = burn(10, "--simulate", 1, "--memory", "3G").finish()
    assert (done.status, done.results[0]["memory_bytes"]) == ("healthy", 3 * GIB)


@pytest.mark.parametrize(("workers", "measured_mib"), [(1, 1229), (8, 5591)])
def test_the_host_budget_covers_what_real_workers_were_measured_to_take(workers, measured_mib):
    need_bytes = HostBudget(0, "", workers).need_bytes
    assert need_bytes - budget.HOST_RESERVE_BYTES >= measured_mib * MIB
