import pytest

from rackvet.api import Blind, Evidence
from rackvet_checks.sources.alike import once_for_equal_output


def test_nodes_share_a_record_only_if_their_output_and_status_are_equal():
    parse = once_for_equal_output(lambda evidence: [evidence.stdout, evidence.stderr, evidence.exit_status])
    assert parse(Evidence("a", "out", duration=1)) is parse(Evidence("a", "out", duration=2))
    assert parse(Evidence("a", "other")) == ["other", "", 0]
    assert parse(Evidence("a", "out", "warning")) == ["out", "warning", 0]
    assert parse(Evidence("a", "out", exit_status=1)) == ["out", "", 1]


def test_output_that_is_not_understood_blinds_every_node_that_printed_it():
    @once_for_equal_output
    def parse(evidence):
        raise Blind(f"what is {evidence.stdout}?")

    for _ in range(2):
        with pytest.raises(Blind, match="what is noise"):
            parse(Evidence("a", "noise"))
