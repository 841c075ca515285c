"""Which lines of the evidence are shown and marked, on what the real probes print for simulated faults."""

import json
from dataclasses import replace

import pytest

from rackvet.config.plugins import load_checks
from rackvet.model.parts import Component
from rackvet.model.probe import Evidence
from rackvet.model.recording import NodeRecord, RecordedCheck, Recording
from rackvet.report.digests import legible
from rackvet.report.explain import explain
from rackvet.report.grounds import Grounds
from tests.support.judging import collect, judge, step
from tests.support.offline import NO_PLAN, result, run_of
from tests.support.reports import problem, recording_of


def recorded(check, **sims):
    views = {name: collect(check, sim) for name, sim in sims.items()}
    probes = step(check).probes
    results = [replace(r, node=name, check=check.name) for name, view in views.items() for r in judge(check, view)]
    records = {
        name: NodeRecord(evidence={probe.key: view.evidence(probe) for probe in probes if view.has(probe)})
        for name, view in views.items()
    }
    plan = replace(NO_PLAN, checks={check.name: RecordedCheck("", {}, tuple(probe.key for probe in probes))})
    return Recording(run_of(*results), plan, records.get)


def shown(recording, check, kind):
    excerpts = (output.excerpt(60) for output in Grounds(recording).of("bad", check))
    return [text.strip() for excerpt in excerpts for found, text in excerpt if found == kind]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "check", "marked"),
    [
        ("remap-failed", "gpu.memory", "<remapped_row_failure>Yes</remapped_row_failure>"),
        ("gpu-hot", "gpu.temperature", "<gpu_temp>90 C</gpu_temp>"),
        ("pcie-narrow", "gpu.pcie", "<current_link_width>8x</current_link_width>"),
        ("xid-79", "gpu.count", "<attached_gpus>7</attached_gpus>"),
        ("xid-79", "gpu.xid", "79, GPU has fallen off the bus."),
        ("ib-down", "ib.ports", "mlx5_5/ports/1/phys_state:2: Polling"),
        ("raid-degraded", "host.raid", "nvme1n1p2[1](F) nvme0n1p2[0]"),
    ],
)
def test_the_telling_line_is_marked_and_no_other_gpus_serial_is_shown(sim_node, fault, check, marked):
    recording = recorded(load_checks(None)[check], bad=sim_node(fault), good=sim_node())
    (line,) = shown(recording, check, "marked")
    assert line.endswith(marked)
    serials = {f"<serial>{r.component.serial}</serial>" for r in recording.run.results if r.component}
    assert {line for line in shown(recording, check, "line") if "<serial>" in line} <= serials
    for named in (check, None):
        assert {text[4:].strip() for text in explain(recording, "bad", named).split("\n") if text[:1] == ">"} == {line}


def test_a_port_is_not_taken_for_one_whose_name_begins_the_same():
    down = problem("bad", "ib.ports", "it is down", component=Component("port", "mlx5_1"))
    recording = recording_of(down, nodes=0, output="mlx5_0 up\nmlx5_1 is down\nmlx5_10 is down too\nmlx5_1 rate 10")
    assert (shown(recording, "ib.ports", "marked"), shown(recording, "ib.ports", "line")) == (
        ["mlx5_1 is down"],
        ["mlx5_1 rate 10"],
    )


def test_nothing_is_marked_for_a_pass():
    recording = replace(recording_of(output="it is fine"), run=run_of(result("bad", "gpu.xid", "pass", "it is fine")))
    assert (shown(recording, "gpu.xid", "marked"), shown(recording, "gpu.xid", "line")) == ([], ["it is fine"])


@pytest.mark.parametrize(
    ("key", "command", "output", "source", "lines"),
    [
        ("smi", "nvidia-smi -L", "GPU 0\nend\n", "the command's own", ["GPU 0", "end"]),
        ("release", "grep NAME /etc/os-release; echo end", "NAME=x\nend\n", "what rackvet's script", ["NAME=x"]),
        ("redfish-sensors", "GET", json.dumps({"a": 1}), "rackvet's digest of the BMC", ["{", ' "a": 1', "}"]),
        ("login", "", "timed out", "rackvet's account", ["timed out"]),
        ("own", "cat", "[" * 100_000, "the command's own", ["[" * 100_000]),
    ],
    ids=lambda value: str(value)[:12],
)
def test_an_output_says_whose_words_it_is_in(key, command, output, source, lines):
    said, found = legible(key, Evidence(command, output))
    assert (said[: len(source)], found) == (source, lines)
