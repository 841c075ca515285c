import functools
import itertools
import os
import re
import signal

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from rackvet.config.plugins import load_checks
from rackvet.engine import judge
from rackvet.model.result import NO_CODE
from rackvet.report.catalogue import COMMON_CODES, codes_of
from rackvet_sim.cluster import Cluster
from tests.support import required

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Hypothesis also draws the constants of whichever modules are loaded, so a seed would depend on the order of the tests.
providers._get_local_constants = lambda: providers._local_constants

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


@functools.cache
def _listed(check):
    """A docstring may also take over the "codes of" another check."""
    others = [load_checks(None)[name] for name in re.findall(r"(?:codes|reasons)\s+of\s+(\w+\.\w+)", check.doc)]
    return {*COMMON_CODES, *(code for each in (check, *others) for code in codes_of(each))} - {NO_CODE}


@pytest.fixture(autouse=True)
def _only_listed_codes():
    """Every problem that a built-in check gives in this process has a code that docs/checks.md lists."""
    unlisted = set()
    sign, with_common_causes = judge._sign, judge._with_common_causes

    def note(results, step):
        if step.check.judge.__module__.startswith("rackvet_checks."):
            unlisted.update(r.code for r in results if r.status.is_problem and r.short_code not in _listed(step.check))
        return results

    # Noted, and not asserted here: the engine would take the assertion for a bug in the check.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(judge, "_sign", lambda result, step, node: note([sign(result, step, node)], step)[0])
        patch.setattr(judge, "_with_common_causes", lambda results, step: note(with_common_causes(results, step), step))
        yield
    assert not unlisted, f"UNLISTED codes, which the check's docstring has to name in brackets: {sorted(unlisted)}"


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    required.current.is_slow = bool(item.get_closest_marker("slow"))


def pytest_xdist_auto_num_workers():
    """Two a core, since many tests wait for a server or a deadline."""
    return 2 * len(os.sched_getaffinity(0))
