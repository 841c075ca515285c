from dataclasses import replace
from datetime import timedelta

import pytest

from rackvet.api import Action
from rackvet.model.changes import apply_silences, track_changes
from rackvet.model.parts import Group
from rackvet.model.result import Silence
from tests.support.offline import FIRST_NIGHT, result, run_of

FAIL, WARN, PASS, BLIND, SKIP = (result("n1", "c", status) for status in ("fail", "warn", "pass", "unknown", "skip"))
ELSEWHERE = result("n2", "c", "pass")


def silence(nodes="n1", check="c"):
    return Silence(nodes, check, FIRST_NIGHT + timedelta(7), "known", "ops")


def nights(*each):
    """The last of several nights' runs. A night is its results, and perhaps silences."""
    still_open = []
    for night, items in enumerate(each):
        run = run_of(*(item for item in items if not isinstance(item, Silence)), night=night)
        run, still_open = track_changes(apply_silences(run, [i for i in items if isinstance(i, Silence)]), still_open)
    return run


def changes(run):
    return [finding.lead.change.value for finding in run.findings] + [f"cleared {r.status.value}" for r in run.cleared]


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([[FAIL]], ["new"]),
        ([[FAIL], [FAIL]], ["ongoing"]),
        ([[WARN], [FAIL]], ["worse"]),
        ([[FAIL], [WARN]], ["ongoing"]),
        ([[FAIL], [PASS]], ["cleared fail"]),
        ([[FAIL], [PASS], [PASS]], []),
        ([[FAIL], [PASS], [FAIL]], ["new"]),
        ([[FAIL], [result("n1", "c", "fail", "at 91 C")]], ["ongoing"]),
        ([[FAIL], [result("n1", "c", "fail", action=Action.REPLACE_HARDWARE)]], ["new"]),
        ([[FAIL], [result("n1", "c", "fail", subject="GPU 1")]], ["new", "cleared fail"]),
        ([[FAIL], [BLIND]], ["new"]),
        ([[FAIL], [BLIND], [FAIL]], ["ongoing", "cleared unknown"]),
        ([[FAIL], [SKIP]], []),
        ([[FAIL], [ELSEWHERE]], []),
        ([[FAIL], [ELSEWHERE], [FAIL]], ["ongoing"]),
        ([[FAIL], [SKIP], [PASS]], ["cleared fail"]),
        ([[FAIL], [PASS, result("n1", "gone", "fail", explains=("c",))]], ["new"]),
    ],
)
def test_change(history, expected):
    assert changes(nights(*history)) == expected


def test_first_seen_survives_a_night_away_and_getting_worse():
    assert nights([WARN], [ELSEWHERE], [FAIL]).results[0].first_seen == FIRST_NIGHT


def test_a_node_that_joins_a_known_fault_is_news_on_its_own():
    run = nights([FAIL, ELSEWHERE], [FAIL, result("n2", "c", "fail")])
    assert {finding.nodes: finding.lead.change.value for finding in run.findings} == {
        ("n1",): "ongoing",
        ("n2",): "new",
    }


def test_a_cause_that_spreads_is_worse_and_clears_as_one():
    cause = result("n1", "cause", "fail", explains=("c",))
    assert changes(nights([cause, PASS], [cause, FAIL])) == ["worse"]
    assert changes(nights([cause, FAIL], [result("n1", "cause", "pass"), PASS])) == ["cleared fail"]


@pytest.mark.parametrize("node", ["n1", None])
def test_what_only_peers_show_is_not_cleared_by_a_run_without_them(node):
    peers = [ELSEWHERE, result("n3", "c", "pass")]
    odd = [result(node, "c", "warn", by_peers=True), *peers, *([] if node else [PASS])]
    assert changes(nights(odd, [PASS])) == []
    assert changes(nights(odd, [PASS, *peers])) == ["cleared warn"]


def test_a_silenced_finding_is_visible_but_neither_news_nor_an_exit_code():
    run = nights([result("n1", "c", "fail", explains=("d",)), result("n1", "d", "fail"), silence()])
    assert (len(run.findings), run.has_news, run.exit_code(strict=True)) == (1, False, 0)
    assert run.statuses["n1"].value == "fail"


def test_a_finding_comes_back_when_its_silence_ends():
    run = nights([FAIL], [FAIL, silence()], [FAIL])
    assert (changes(run), run.exit_code(), run.results[0].first_seen) == (["new"], 1, FIRST_NIGHT)


@pytest.mark.parametrize(
    ("nodes", "check", "exit_code"), [("n1", "*", 1), ("n[1-2]", "c", 0), ("all", "C", 0), ("all", "other", 1)]
)
def test_a_cluster_finding_is_silenced_only_for_all_nodes(nodes, check, exit_code):
    assert nights([PASS, ELSEWHERE, result(None, "c", "fail"), silence(nodes, check)]).exit_code() == exit_code


def rack(name, status, *nodes):
    return result(None, "c", status, subject="power", group=Group("rack", name, nodes))


def test_groups_are_told_apart_and_cleared_by_their_own_nodes():
    first, second = rack("r1", "fail", "n1"), rack("r2", "fail", "n2")
    run = nights([PASS, ELSEWHERE, first], [PASS, ELSEWHERE, first, second])
    assert [(r.group.name, r.change.value) for r in run.results if r.group] == [("r1", "ongoing"), ("r2", "new")]
    both = [PASS, ELSEWHERE, first, second]
    for later in ([PASS], [PASS, ELSEWHERE, rack("r2", "unknown", "n2")]):
        assert [cleared.group.name for cleared in nights(both, later).cleared] == ["r1"]


def test_a_silence_reaches_a_group_whose_nodes_it_names():
    run = nights([PASS, ELSEWHERE, rack("r1", "fail", "n1"), rack("r2", "fail", "n1", "n2"), silence()])
    assert [r.group.name for r in run.results if r.silence] == ["r1"]


def test_another_part_in_the_same_place_is_new_but_a_code_changes_nothing():
    old = result("n1", "c", "fail", part="A")
    assert changes(nights([old], [result("n1", "c", "fail", part="B")])) == ["new"]
    assert changes(nights([old], [result("n1", "c", "fail", part="A", code="c/worn")])) == ["ongoing"]


def news_of(*each):
    return [nights(*each[: night + 1]).has_news for night in range(len(each))]


def test_a_problem_that_comes_and_goes_is_announced_once_and_cleared_when_it_has_settled():
    flapping = [[FAIL], [PASS]] * 4
    assert news_of(*flapping, [PASS], [PASS], [PASS], [PASS], [FAIL]) == [
        *(True, True, True, False, False, False, False, False),
        *(False, False, True, False, True),
    ]
    assert nights(*flapping, [FAIL]).exit_code() == 1


def test_another_fault_of_a_part_that_flaps_is_news():
    assert nights(*[[FAIL], [PASS]] * 3, [replace(FAIL, code="c/another")]).has_news


def test_a_flapping_warning_that_becomes_a_failure_is_news():
    flapping = [[WARN], [PASS]] * 3
    assert nights(*flapping, [FAIL]).has_news
    assert nights(*flapping, [WARN], [FAIL]).has_news
