import pytest

from rackvet.api import Evidence
from rackvet_checks.software.containers import runtime
from tests.support.judging import judge, only, view


def node(text, stderr="", *, name="node"):
    return view({"container-tools": Evidence("", f"begin\n{text}end\n", stderr)}, name=name)


@pytest.mark.parametrize(
    ("given", "status"),
    [
        (node("enroot\ncli\nNVRM version:   570.124.06\n"), "pass"),
        (node(""), "skip"),
        (node("enroot\n"), "fail"),
        (node("cli\ncli failed\n", "load library failed"), "fail"),
        (node("cli\ncli failed\n", "nvml error: insufficient permissions"), "unknown"),
        (node("cli\nNVRM version:   (null)\n"), "unknown"),
    ],
)
def test_verdicts(given, status):
    assert only(judge(runtime, given)).status == status


def test_an_odd_toolkit_version_warns():
    text = "NVIDIA Container Toolkit CLI version {}\ncli\nNVRM version:   570.124.06\n"
    nodes = [node(text.format(v), name=name) for name, v in {"a": "1.17.8", "b": "1.17.8", "c": "1.16.1"}.items()]
    assert [result.status for result in judge(runtime, *nodes)] == ["pass", "pass", "warn"]
