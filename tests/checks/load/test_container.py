import pytest

from rackvet.api import Evidence
from rackvet_checks.load.container import container_gpu
from tests.support.judging import collect, judge, only, view


@pytest.mark.parametrize(("command", "status"), [("test \"$IMAGE\" = 'a b;c'", "pass"), ("no-such-tool", "fail")])
def test_the_command_runs_in_the_image(sim_node, command, status):
    params = {"image": "a b;c", "command": command, "launcher": """sh -c 'export IMAGE="$0"; exec "$@"'"""}
    assert only(judge(container_gpu, collect(container_gpu, sim_node(), **params), **params)).status == status


@pytest.mark.parametrize(
    ("stderr", "exit_status", "status"),
    [
        ('docker: could not select device driver "" with capabilities: [[gpu]].', 125, "fail"),
        ("docker: pull access denied", 125, "unknown"),
        ("", 0, "unknown"),
        ("sh: 9: docker: not found", 127, "skip"),
    ],
)
def test_a_container_that_does_not_start(stderr, exit_status, status):
    node = view({"container-gpu:x": Evidence("", "", stderr, exit_status)})
    assert only(judge(container_gpu, node, image="x")).status == status


def test_no_image_is_a_skip():
    assert only(judge(container_gpu, view({}))).summary == "no image is named"
