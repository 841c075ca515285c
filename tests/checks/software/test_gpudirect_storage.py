import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackvet.api import Evidence
from rackvet_checks.software.gpudirect_storage import storage
from rackvet_sim.parts.infiniband.gpudirect import DECLARED
from tests.support.judging import collect, judge, only, statuses, view
from tests.support.required import capture, captures_in

CAPTURE = "gdscheck/gds-1.1-nvme-supported-abridged.txt"


def status(output, kind="NVMe"):
    return only(judge(storage, view({"gdscheck": output}), gds_storage=kind)).status


@pytest.mark.parametrize(("faults", "expected"), [((), "pass"), (("gds-unsupported",), "fail")])
def test_the_simulated_node(sim_node, faults, expected):
    assert statuses(judge(storage, collect(storage, sim_node(*faults), **DECLARED), **DECLARED)) == {expected}


def test_nothing_declared_is_a_skip():
    assert statuses(judge(storage, view({}))) == {"skip"}


@pytest.mark.parametrize(
    ("kind", "expected"), [("nvme", "pass"), ("NVMeOF", "fail"), ("DDN EXAScaler", "fail"), ("Lustre", "unknown")]
)
def test_the_capture_reads_as_recorded(kind, expected):
    assert captures_in("gdscheck") == {CAPTURE}
    assert status(capture(CAPTURE), kind) == expected


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("NVMe : nvfs, compat", "pass"),
        ("NVMe : compat", "fail"),
        ("NVMe P2PDMA : Supported\nNVMe : Unsupported", "pass"),
    ],
)
def test_newer_releases(rows, expected):
    report = f"DRIVER CONFIGURATION:\n{rows}\nCUFILE CONFIGURATION:\nPlatform verification succeeded\n"
    assert status(report) == expected


def test_a_failed_verification_fails():
    assert status(Evidence("", "", "Platform verification error", 255)) == "fail"


@pytest.mark.parametrize("evidence", [Evidence("", exit_status=127), Evidence("", exit_status=None, timed_out=True)])
def test_a_missing_or_hung_tool_is_unknown(evidence):
    assert status(evidence) == "unknown"


@given(st.data())
def test_cut_output_is_unknown_and_scrambled_output_no_pass(data):
    text = capture(CAPTURE).rstrip()
    assert status(text[: data.draw(st.integers(0, len(text) - 1))]) == "unknown"
    assert status("\n".join(data.draw(st.permutations(text.splitlines()))), "NFS") != "pass"
