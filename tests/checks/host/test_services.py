import pytest
from pydantic import ValidationError

from rackvet_checks.host.services import running_services
from tests.support.judging import judge, only, statuses, view


@pytest.mark.parametrize(
    ("states", "status", "action"),
    [
        ("loaded active exited", "pass", None),
        ("loaded inactive dead", "fail", "restart-service"),
        ("loaded activating auto-restart", "fail", "restart-service"),
        ("loaded activating start", "warn", "watch"),
        ("not-found inactive dead", "fail", "fix-config"),
    ],
)
def test_states(states, status, action):
    text = "LoadState={}\nActiveState={}\nSubState={}\n".format(*states.split())
    result = only(judge(running_services, view({"services:a": text}), services=["a"]))
    assert (result.status.value, result.action) == (status, action)


def test_nothing_declared_is_a_skip():
    assert statuses(judge(running_services, view({}))) == {"skip"}


@pytest.mark.parametrize("name", ["slurm*", "--all", "a; reboot"])
def test_what_is_not_a_unit_name_is_refused(name):
    with pytest.raises(ValidationError):
        judge(running_services, services=[name])
