from site_checks import uptime

from rackvet.api import Evidence
from rackvet.testing import run_check


def test_a_healthy_node_passes():
    verdict = run_check(uptime, "864000.00 1.00\n")
    assert verdict.status == "pass"
    assert verdict.measurements[None] == {"uptime_days": 10}


def test_an_overdue_node_warns():
    assert run_check(uptime, "864000.00 1.00\n", {"max_days": 5}).codes == ["overdue"]


def test_garbage_and_a_hang_are_unknown():
    assert run_check(uptime, "garbage").codes == ["not-recognised"]
    assert run_check(uptime, Evidence("", timed_out=True)).codes == ["hung"]
