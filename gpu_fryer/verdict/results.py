"""The figures of a run."""

from collections.abc import Iterator

from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.conclusions import BurnResult, GpuResult, Results
from gpu_fryer.records.events import Throttle


def results(evidence: Evidence) -> Results:
    gpus = [_result(gpu, evidence) for gpu in evidence.gpus.values()]
    return Results(gpus, evidence.seconds, evidence.host, evidence.host_available_bytes.least)


def _peer_gbps(gpu: GpuEvidence, evidence: Evidence) -> Iterator[tuple[int, float]]:
    """The slower of its own writes and the partner's reads."""
    for index, partner in evidence.gpus.items():
        ends = ((gpu.peers.get(index), "write"), (partner.peers.get(gpu.index), "read"))
        if rates := [t.gbps for end, way in ends if end and (t := end.bandwidths.get(way))]:
            yield index, round(min(rates), 1)


def _result(gpu: GpuEvidence, evidence: Evidence) -> GpuResult:
    sensors, total_bytes = gpu.sensors, gpu.info.memory_bytes
    covered_bytes = max((result.covered_bytes or 0 for result in gpu.checks.values()), default=0)
    watts, limit_w, samples = (
        sensors.power_w.mean,
        sensors.stats["power_limit_w"].mean,
        sensors.burn_throttled_samples,
    )

    def count(*reasons: Throttle) -> int | None:
        return max(samples[reason] for reason in reasons) if sensors.throttle_readable else None

    return GpuResult(
        burn_result=BurnResult(
            gpu_idx=gpu.index,
            flops_max=gpu.flops.most,
            flops_min=gpu.flops.least,
            temp_max=sensors.burn_temp_celsius.most,
            temp_min=sensors.burn_temp_celsius.least,
            throttling_hw=count("HW_SLOWDOWN", "HW_POWER_BRAKE_SLOWDOWN"),
            throttling_thermal_sw=count("SW_THERMAL_SLOWDOWN"),
            throttling_thermal_hw=count("HW_THERMAL_SLOWDOWN"),
        ),
        flops_avg=gpu.speed.overall.flops if gpu.setup else None,
        flops_stddev=gpu.flops.stddev,
        flops_by_precision={name: t.whole.overall.flops for name, t in gpu.speeds.items()},
        temp_avg=sensors.burn_temp_celsius.mean,
        memory_temp_max=sensors.stats["memory_temp_celsius"].most,
        power_avg_w=watts,
        power_limit_w=limit_w,
        power_share=watts / limit_w if watts and limit_w else None,
        sm_clock_avg_mhz=sensors.sm_clock_mhz.mean,
        memory_bytes=gpu.setup.memory_bytes if gpu.setup else None,
        products_checked=gpu.checked,
        products_wrong=gpu.wrong,
        checks=gpu.checks,
        memory_share=covered_bytes / total_bytes if covered_bytes and total_bytes else None,
        driver_state=gpu.driver.last,
        peer_gbps=dict(_peer_gbps(gpu, evidence)) if gpu.peers else {},
    )
