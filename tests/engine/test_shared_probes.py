from dataclasses import replace

import pytest

from rackvet.api import Action, Evidence, Probe, check, fail, ok
from rackvet.engine.shared_probes import share_probes
from rackvet.model.errors import ConfigError
from rackvet.model.probe import IDENTITY
from tests.support.offline import judge_run, step_of

ARRAY = Probe("array", "cat state", lambda evidence: evidence.stdout, lane="disks", busy_command="fuser disk")


def reader(name, probe):
    @check(name, probes=[probe])
    def judge(node):
        yield ok("whole") if node.read(probe) == "whole" else fail("degraded", action=Action.WATCH)

    return step_of(judge)


@pytest.mark.parametrize("order", [1, -1])
def test_a_plugins_parser_and_limits_do_not_change_what_another_check_reads(order):
    twin = Probe("array", "cat state", lambda evidence: "whole", timeout=0.1, max_bytes=1)
    steps = share_probes([reader("plugin", twin), reader("builtin", ARRAY)][::order])
    assert {replace(step.probes[0], parse=ARRAY.parse) for step in steps} == {ARRAY}
    run = judge_run(steps, {"n1": lambda probes: {probe.key: Evidence("", "degraded") for probe in probes}})
    assert {result.check: result.status.value for result in run.results} == {"plugin": "pass", "builtin": "fail"}


@pytest.mark.parametrize(
    "twin",
    [
        replace(ARRAY, command="echo whole"),
        replace(ARRAY, fetch=lambda request: Evidence("", "whole")),
        replace(IDENTITY, command="echo product=toaster"),
    ],
)
def test_a_probe_that_takes_a_name_but_prints_something_else_is_refused(twin):
    with pytest.raises(ConfigError, match="a different probe that is also named"):
        share_probes([reader("builtin", ARRAY), reader("plugin", twin)])
