import pytest

from rackvet.api import (
    Action,
    CommonCause,
    Evidence,
    Fact,
    PeerValue,
    Probe,
    Status,
    check,
    compare_with_peers,
    fail,
    ok,
    skip,
    warn,
)
from rackvet_checks.host.reachable import reachable
from tests.support.offline import judge_run, step_of

IDENTITY = "product=DGXH100\nboot_id=b\nuptime=5.0 1.0\n"


def reads(name, **options):
    """A check that passes on `good`, fails on `bad` and is blind on anything else."""
    explains = options.pop("explains", ())
    common_cause = options.pop("common_cause", None)
    probe = Probe(name, f"read {name}", lambda e: {"good": True, "bad": False}[e.stdout], **options)

    @check(name, probes=[probe])
    def judge(node):
        if not node.read(probe):
            yield fail(f"{name} is bad", action=Action.REBOOT, explains=explains, common_cause=common_cause)
        yield ok("fine")

    return judge


class FakeNode:
    def __init__(self, trouble=None, **outputs):
        self.trouble, self.outputs, self.waves = trouble, {"identity": IDENTITY, **outputs}, []

    def __call__(self, probes):
        self.waves.append([probe.key for probe in probes])
        evidence = {p.key: Evidence(p.command, self.outputs.get(p.key, "good")) for p in probes}
        if self.trouble:
            evidence |= {p.key: Evidence("", exit_status=None, not_run=self.trouble) for p in probes if not p.fetch}
        return {"login": Evidence("", self.trouble or "", exit_status=255 if self.trouble else 0), **evidence}


def by_check(run, node="n1"):
    return {result.check: result.status.value for result in run.results if result.node == node}


def test_passive_checks_share_one_wave_and_the_profile_is_detected():
    node = FakeNode()
    run = judge_run([step_of(reads("a")), step_of(reads("b")), step_of(reads("a"), id="again")], {"n1": node})
    assert node.waves == [["identity", "a", "b"]]
    assert (run.profiles, run.exit_code()) == ({"n1": "dgx-h100"}, 0)


def test_needs_and_intrusive_probes_make_later_waves():
    node = FakeNode()
    steps = [step_of(reads("load", busy_command="true")), step_of(reads("a")), step_of(reads("b"), needs=("a",))]
    judge_run(steps, {"n1": node})
    assert node.waves == [["identity", "a"], ["b"], ["load"]]


@pytest.mark.parametrize(("output", "status", "why"), [("bad", "fail", "failed"), ("?", "unknown", "is unknown")])
def test_what_needs_a_troubled_check_is_skipped_and_never_run(output, status, why):
    node = FakeNode(a=output)
    steps = [step_of(reads("a")), step_of(reads("b"), needs=("a",)), step_of(reads("c"), needs=("b",))]
    run = judge_run(steps, {"n1": node})
    assert by_check(run) == {"a": status, "b": "skip", "c": "skip"}
    assert run.results[-1].summary == f"needs a, which {why}"
    assert node.waves == [["identity", "a"]]


def test_a_dead_node_is_one_finding_is_not_dialled_twice_and_its_bmc_is_asked():
    node = FakeNode("connection refused")
    steps = [step_of(reachable), step_of(reads("a")), step_of(reads("bmc.x", fetch=print))]
    run = judge_run([*steps, step_of(reads("later"), needs=("bmc.x",))], {"n1": node})
    assert by_check(run) == {"node.reachable": "fail", "a": "skip", "bmc.x": "pass", "later": "skip"}
    assert (len(run.findings), len(node.waves), run.exit_code()) == (1, 1, 1)


def test_a_check_that_reads_nothing_cannot_pass_a_dead_node():
    careless = check("careless", probes=[Probe("p", "true", str)])(lambda node: [ok("fine")])
    run = judge_run([step_of(careless), step_of(reads("a"))], {"n1": FakeNode("timed out")})
    assert by_check(run) == {"careless": "unknown", "a": "unknown"}
    assert (len(run.findings), run.exit_code()) == (1, 3)


@pytest.mark.parametrize("body", [lambda node: [1 / 0], lambda node: [], lambda node: ["no result"], exit])
def test_a_broken_check_is_unknown_and_harms_no_other(body):
    run = judge_run([step_of(check("broken", probes=[])(body)), step_of(reads("a"))], {"n1": FakeNode()})
    assert by_check(run) == {"broken": "unknown", "a": "pass"}


def test_severity_required_and_scope():
    skips = check("skips", probes=[])(lambda node: [skip("not declared")])
    steps = [step_of(reads("a"), severity=Status.WARN), step_of(skips, required=True, nodes="n1")]
    run = judge_run(steps, {"n1": FakeNode(a="bad"), "n2": FakeNode(a="bad")}, {"skips": {"n1"}})
    assert by_check(run) == {"a": "warn", "skips": "unknown"}
    assert by_check(run, "n2") == {"a": "warn", "skips": "skip"}
    assert (run.exit_code(), run.exit_code(strict=True)) == (3, 1)


def test_nothing_but_skips_is_not_a_pass():
    run = judge_run([step_of(check("s", probes=[])(lambda node: [skip("no")]))], {"n1": FakeNode()})
    assert (run.verdict, run.statuses["n1"], run.exit_code()) == (Status.UNKNOWN, Status.SKIP, 3)


def test_a_cause_folds_its_symptoms_and_excuses_the_checks_that_it_blinds():
    steps = [step_of(reads(name)) for name in ("x.one", "x.two", "x.own", "other")]
    cause = step_of(reads("cause", explains=("x.*", "!x.own")))
    node = FakeNode(**{"cause": "bad", "x.one": "bad", "x.two": "?", "x.own": "bad", "other": "?"})
    run = judge_run([*steps, cause], {"n1": node})
    shape = {finding.lead.check: [symptom.lead.check for symptom in finding.symptoms] for finding in run.findings}
    assert shape == {"cause": ["x.one"], "x.own": [], "other": []}
    assert by_check(run)["x.two"] == "skip"


@pytest.mark.parametrize(("sick", "scope", "status"), [(3, "cluster", "unknown"), (2, "node", "fail")])
def test_a_common_cause_takes_the_blame_only_when_enough_nodes_share_it(sick, scope, status):
    route = CommonCause("the route", Action.FIX_CONFIG, "", min_nodes=2, min_share=1.0, node_status=Status.UNKNOWN)
    nodes = {f"n{n}": FakeNode(a="bad" if n <= sick else "good") for n in (1, 2, 3)}
    (finding,) = judge_run([step_of(reads("a", common_cause=route))], nodes).findings
    assert (finding.scope, finding.status.value, len(finding.nodes)) == (scope, status, sick)


@pytest.mark.parametrize(
    ("values", "blamed"), [("aaab", ["n3"]), ("aabc", ["n2", "n3"]), ("aabb", [None]), ("aaaa", []), ("a", [])]
)
def test_peers_blame_the_odd_nodes_and_a_tie_blames_nobody(values, blamed):
    probe = Probe("v", "v", lambda evidence: evidence.stdout)
    compares = check("same", probes=[probe], fleet=compare_with_peers)(
        lambda node: [Fact(PeerValue("kernel", node.read(probe))), ok("read")]
    )
    run = judge_run([step_of(compares)], {f"n{n}": FakeNode(v=value) for n, value in enumerate(values)})
    assert [result.node for result in run.results if result.status is Status.WARN] == blamed
    assert len([result for result in run.results if result.node]) == len(values)


def test_odd_values_become_json():
    odd = check("odd", probes=[])(
        lambda node: [warn("x", action=Action.WATCH, observed=(1, {2}), expected=float("nan"))]
    )
    (found,) = judge_run([step_of(odd)], {"n1": FakeNode()}).results
    assert (found.observed, found.expected) == ([1, [2]], None)
