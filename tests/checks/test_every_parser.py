"""Every probe of every registered check, with a healthy simulated node's output damaged. Nothing here lists them."""

from contextlib import suppress
from dataclasses import replace
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rackvet.api import LOGIN, Blind, Evidence, Node, check
from rackvet.config.plugins import load_checks
from rackvet.engine.judge import conclude, judge_node
from rackvet.model.given import GivenProbe
from rackvet_sim.cluster import Cluster, declared, known_faults
from rackvet_sim.redfish import RedfishServer
from tests.support.judging import collect, statuses, step
from tests.support.redfish import ask, bmc_on
from tests.support.required import program

# The values that switch optional probes on, and keep the timed ones short.
SITE = {**declared(), "mig_layout": {7: []}, "require_standby": True, "sample": 2}


def runs_on_nodes(one):
    """Not so a check of saved files, which the fuzz of `rackvet inspect` covers."""
    when = getattr(one.probes[0], "when", None) if one.probes else None
    return when is None or bool(one.probes[0].fetch) or when(Node("any"))


CHECKS = list(filter(runs_on_nodes, load_checks(None).values()))
PARAMS = {one: {name: value for name, value in SITE.items() if name in one.parameters} for one in CHECKS}
STEPS = [replace(step(one, **params), check=replace(one, rounds=None)) for one, params in PARAMS.items()]
# The login's evidence is the transport's own, and what is given is rackvet's: neither is a tool's output.
PROBES = {p.key: p for each in STEPS for p in each.probes if p is not LOGIN and not isinstance(p, GivenProbe)}
HUNG = Evidence("", exit_status=None, timed_out=True)
WORTHLESS = [
    *(Evidence("", text) for text in ("", "\n", "{}\n", "[]\n", "total 4\n-rw-r--r-- 1 ops ops 0 notes\n")),
    Evidence("", "", "Segmentation fault\n", 139),
]
FOREIGN = [
    "Warning: something odd happened\n",
    "WARNING: kmod 29.1 is deprecated, version 30.2 (error 5)\n",
    "/bin/bash: warning: setlocale: LC_ALL: cannot change locale (en_US.UTF-8)\n",
]
# The faults that a single reading of the node's own probes shows.
FAULTS = [fault for fault in known_faults().values() if fault.runs_to_show == 1 and not fault.needs_a_job]


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    """A node with the evidence of every probe."""
    program("flock")
    cluster = Cluster.create(tmp_path_factory.mktemp("healthy"), 1)
    sim = cluster.render("dgx01")

    def run(*probes):
        return collect(check("test.probes", probes=probes)(lambda node: ()), sim)

    node = run(*(probe for probe in PROBES.values() if not probe.intrusive))
    evidence = dict(node._evidence)
    for probe in (probe for probe in PROBES.values() if probe.intrusive):
        evidence |= run(probe)._evidence
    with RedfishServer(cluster) as server:
        evidence |= ask(bmc_on(server), *CHECKS)._evidence
    return replace(node, _evidence=evidence)


def with_only(node, probe, evidence):
    """Of a check's ways to ask a BMC it uses the first that applied, so the others are taken away."""
    rivals = [key for key, other in PROBES.items() if probe.after and other.when and other.name != "bmc-login"]
    kept = {key: record for key, record in node._evidence.items() if key not in rivals} | {probe.key: evidence}
    return replace(node, _evidence=kept, _parsed={k: v for k, v in node._parsed.items() if k[0] != probe.key})


def whole(node, probe):
    """IPMI over the network has no simulator, but shares its parsers with IPMI on the node."""
    return next(node.evidence(p) for p in (probe, *PROBES.values()) if p.parse is probe.parse and node.has(p))


@pytest.fixture(scope="module")
def verdicts(healthy):
    """The statuses of each check that uses a probe, in the run after a healthy one."""
    memories = {each.id: judge_node(each, healthy).memory for each in STEPS}

    def judged(probe, node):
        found = {}
        for each in (each for each in STEPS if probe.key in {used.key for used in each.probes}):
            results = conclude(each, {node.name: judge_node(each, replace(node, remembered=memories[each.id]))})
            assert not [result for result in results if "the check raised" in result.summary]
            found[each.id] = statuses(results)
        return found

    return judged


@pytest.mark.slow
@pytest.mark.parametrize("probe", PROBES.values(), ids=PROBES)
def test_damaged_output_is_worth_no_more_than_none_and_raises_no_alarm(healthy, verdicts, probe):
    evidence = whole(healthy, probe)
    text, meaning = evidence.stdout, with_only(healthy, probe, evidence).read(probe)
    without = verdicts(probe, with_only(healthy, probe, HUNG))

    def assert_no_pass(node):
        for name, found in verdicts(probe, node).items():
            assert "pass" not in found or "pass" in without[name], name

    def alarms(node):
        """As of a saved file, which has no exit status to vouch for its end."""
        return {name for name, found in verdicts(probe, replace(node, now=None)).items() if found & {"warn", "fail"}}

    def misread(damaged):
        """The node, unless the parser refuses the text or loses nothing by it, as when only a legend is cut."""
        node = with_only(healthy, probe, replace(evidence, stdout=damaged))
        with suppress(Blind):
            return node if node.read(probe) != meaning else None

    @settings(max_examples=20)
    @given(st.integers(0, 2**32).map(Random))
    def cut_or_scrambled(random):
        lines = text.splitlines(keepends=True) or [""]
        for damaged in (
            text[: random.randrange(len(text) or 1)],
            text[: -random.randint(1, 20)],
            "".join(lines[: random.randrange(len(lines))]),
            "".join(random.sample(text[:2000], len(text[:2000]))),
        ):
            if node := misread(damaged):
                assert_no_pass(node)
                # A load that stops half-way has failed.
                assert probe.intrusive or alarms(node) <= alarms(with_only(healthy, probe, evidence))
        # Lines in another order can be just as true, so this only must not crash a check.
        if node := misread("".join(random.sample(lines, len(lines)))):
            verdicts(probe, node)

    for worthless in WORTHLESS:
        node = with_only(healthy, probe, worthless)
        if node.get(probe) is None or node.get(probe) != meaning:
            assert_no_pass(node)
    cut_or_scrambled()


@pytest.mark.parametrize("each", [each for each in STEPS if each.probes], ids=lambda each: each.id)
def test_no_check_passes_with_no_evidence(healthy, each):
    for evidence in (*WORTHLESS, HUNG, Evidence("", "", "sh: tool: not found\n", 127)):
        node = replace(
            healthy, _evidence={probe.key: evidence for probe in each.probes if probe is not LOGIN}, _parsed={}
        )
        results = conclude(each, {node.name: judge_node(each, node)})
        assert "pass" not in statuses(results), evidence
        assert not [result for result in results if "the check raised" in result.summary]


def with_foreign_lines(evidence):
    """Each line on stderr, and on stdout at the start, at the end and at some places between."""
    lines = evidence.stdout.splitlines(keepends=True)
    for line in FOREIGN:
        yield "on stderr", line, replace(evidence, stderr=evidence.stderr + line)
        between = Random(line).sample(range(len(lines)), min(len(lines), 6))
        for place in {0, len(lines), *between}:
            yield f"at line {place}", line, replace(evidence, stdout="".join([*lines[:place], line, *lines[place:]]))


def assert_foreign_lines_mislead_no_check(node, probe, evidence, steps):
    clean = with_only(node, probe, evidence)

    def verdict(each, node):
        """Beside two nodes with clean output, so that a misread value shows as a difference."""
        views = {node.name: node, "a": replace(clean, name="a"), "b": replace(clean, name="b")}
        results = conclude(each, {name: judge_node(each, view) for name, view in views.items()})
        assert not [result for result in results if "the check raised" in result.summary]
        return {(r.status.value, r.code, r.subject) for r in results if r.node == node.name}

    expected = {each.id: verdict(each, clean) for each in steps}
    for where, line, noisy in with_foreign_lines(evidence):
        misread = with_only(clean, probe, noisy)
        if misread.get(probe) is not None and misread.get(probe) == clean.get(probe):
            continue
        for each in steps:
            found = verdict(each, misread)
            known = {result for result in found if result[0] != "unknown"}
            told = f"{each.id} gives {found}, not {expected[each.id]}, with {line!r} {where} of {probe.key}"
            assert known <= expected[each.id], told
            assert known == expected[each.id] or known != found, told


@pytest.mark.parametrize("probe", PROBES.values(), ids=PROBES)
def test_a_foreign_line_in_healthy_output_is_ignored_or_unknown(healthy, probe):
    steps = [each for each in STEPS if probe.key in {used.key for used in each.probes}]
    assert_foreign_lines_mislead_no_check(healthy, probe, whole(healthy, probe), steps)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "each"),
    [
        pytest.param(fault, each, id=fault.name)
        for fault in FAULTS
        for each in STEPS
        if each.id == fault.check and any(not probe.fetch and probe is not LOGIN for probe in each.probes)
    ],
)
def test_a_foreign_line_hides_no_fault(sim_node, fault, each):
    probes = [probe for probe in each.probes if probe is not LOGIN]
    node = collect(check("test.probes", probes=probes)(lambda node: ()), sim_node(fault.name), timeout=3)
    for probe in filter(node.has, probes):
        assert_foreign_lines_mislead_no_check(node, probe, node._evidence[probe.key], [each])
