import itertools
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from rackvet_sim.cluster import Cluster

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# In the background of a script, Ctrl-C is ignored, and the programs that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def sim_node(tmp_path):
    """Makes a rendered simulated node with the given faults."""
    numbers = itertools.count()

    def make(*faults, profile="dgx-h100"):
        cluster = Cluster.create(tmp_path / f"cluster{next(numbers)}", 1, profile)
        for fault in faults:
            cluster.plant("dgx01", fault)
        return cluster.render("dgx01")

    return make


@pytest.fixture(scope="session", autouse=True)
def _no_real_site(tmp_path_factory):
    """No test may pick up the settings, history or scheduler job of the machine that it runs on."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "config.yml").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RACKVET_CONFIG", str(folder / "config.yml"))
        patch.setenv("RACKVET_STATE_DIR", str(folder / "state"))
        patch.setenv("SLURM_CONF", str(folder / "config.yml"))  # an empty file names no controller
        for name in ("RACKVET_BMC_PASSWORD", "SLURM_JOB_ID"):
            patch.delenv(name, raising=False)
        yield


def pytest_xdist_auto_num_workers():
    """Two a core, since many tests wait for a server or a deadline."""
    return 2 * len(os.sched_getaffinity(0))
