from rackvet.api import Action
from tests.support.offline import result, run_of


def shape(run):
    return [(f.lead.check, f.nodes, [symptom.lead.check for symptom in f.symptoms]) for f in run.findings]


def test_equal_results_are_one_finding_and_the_worst_comes_first():
    run = run_of(
        result("n1", "w", "warn"), result("n10", "f", "fail"), result("n2", "f", "fail"), result("n1", "u", "unknown")
    )
    assert shape(run) == [("f", ("n2", "n10"), []), ("u", ("n1",), []), ("w", ("n1",), [])]


def test_a_chain_folds_under_its_root_and_only_on_its_own_node():
    run = run_of(
        result("n1", "a", "fail", explains=("b",)),
        result("n1", "b", "fail", explains=("c",)),
        result("n1", "c", "fail"),
        result("n2", "c", "fail"),
    )
    assert shape(run) == [("a", ("n1",), ["b", "c"]), ("c", ("n2",), [])]


def test_of_two_that_explain_each_other_the_first_leads():
    run = run_of(result("n1", "a", "fail", explains=("b",)), result("n1", "b", "fail", explains=("a",)))
    assert shape(run) == [("a", ("n1",), ["b"])]


def test_a_cause_hides_neither_a_worse_result_nor_a_part_to_replace():
    run = run_of(
        result("n1", "mild", "warn", explains=("b",)),
        result("n1", "b", "fail"),
        result("n2", "reboot", "fail", explains=("rma",)),
        result("n2", "rma", "fail", action=Action.REPLACE_HARDWARE),
    )
    assert [symptoms for *_, symptoms in shape(run)] == [[], [], [], []]


def test_a_cluster_result_explains_on_every_node():
    run = run_of(
        result("n1", "port", "fail"), result("n2", "port", "fail"), result(None, "sm", "fail", explains=("port",))
    )
    assert shape(run) == [("sm", ("n1", "n2"), ["port"])]
