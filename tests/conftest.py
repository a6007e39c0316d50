import os
from contextlib import ExitStack, closing

import hypothesis
import pytest

pytest.register_assert_rewrite("running")

from cluster import Cluster  # noqa: E402
from hardware import Hardware  # noqa: E402
from networks import Network  # noqa: E402
from running import Burn  # noqa: E402
from stubs import FakeHost, StubDriver, build_driver  # noqa: E402

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        waits = {"burn", "cluster", "network", "sweep", "terminal"}.intersection(item.fixturenames)
        if waits and not item.get_closest_marker("smoke"):
            item.add_marker("slow")


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path, request):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in list(os.environ):
        if name.startswith(("GPU_FRYER_", "SLURM", "SBATCH_")):
            monkeypatch.delenv(name)
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    build_driver(folder / "nvml.so")
    build_driver(folder / "old-nvml.so", "-DOLD_DRIVER")
    (folder / "libcuda.so.1").symlink_to("nvml.so")
    return folder


@pytest.fixture
def driver(libraries, tmp_path, monkeypatch):
    monkeypatch.setenv("STUB_DRIVER", str(tmp_path / "driver"))
    return StubDriver(tmp_path / "driver", libraries / "nvml.so")


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path / "host")


@pytest.fixture
def hardware(tmp_path):
    return Hardware(tmp_path / "hardware")


@pytest.fixture
def node(driver, hardware, tmp_path):
    """The options for a good node with two GPUs and four rails."""
    hardware.gpus(range(2)).rails().memory_errors(corrected=900)
    return [*driver.add(2).flags, *hardware.flags, "--state-dir", tmp_path / "named"]


@pytest.fixture
def burn():
    started = []

    def start(*arguments, **options):
        started.append(Burn(*arguments, **options))
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.fixture
def cluster():
    with ExitStack() as stack:
        yield lambda *settings: stack.enter_context(closing(Cluster(*settings)))


@pytest.fixture
def network():
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(closing(Network(*arguments)))
