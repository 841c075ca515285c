import pytest

from rackvet.config.settings import Settings
from rackvet.engine.plan import open_runbook
from rackvet.model.errors import ConfigError
from tests.support.offline import write


def steps(tmp_path, text):
    return {step.id: step for step in open_runbook(write(tmp_path / "book.yml", text), Settings(), {}).steps}


def test_a_sites_own_checks_join_the_burn_in_where_they_belong(tmp_path):
    found = steps(
        tmp_path,
        """
        extends: burn-in
        checks:
          - {id: early, run: "true"}
          - {id: late, run: "true", needs: [burnin.ready]}
          - {use: gpu.burn, enabled: false}
        """,
    )
    guards = set(found["burnin.ready"].unless_failed)
    assert {"early", "gpu.xid"} <= guards
    assert guards.isdisjoint({"late", "dcgm.diag", "burnin.ready", "burnin.errors"})
    assert set(found["burnin.errors"].after) == found.keys() - {"burnin.errors"}
    assert "gpu.burn" not in found["nccl.multi_node"].unless_failed


def test_a_glob_that_matches_nothing_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"book.yml:1: 'gpu.xdi' matches no check.*gpu.xid"):
        steps(tmp_path, "checks: [{use: gpu.xid}, {use: gpu.count, after: gpu.xdi}]")
