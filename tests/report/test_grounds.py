"""Which lines of the evidence are shown and marked, on what the real probes print for simulated faults."""

import json
import re
from dataclasses import replace
from fnmatch import filter as matching

import pytest

from rackvet.config.plugins import load_checks
from rackvet.model.parts import Component
from rackvet.model.probe import Evidence
from rackvet.model.recording import NodeRecord, RecordedCheck, Recording
from rackvet.report.citations import table
from rackvet.report.digests import legible
from rackvet.report.explain import explain
from rackvet.report.grounds import Grounds
from tests.support import pages
from tests.support.judging import collect, judge, step
from tests.support.offline import NO_PLAN, result, run_of
from tests.support.reports import problem, recording_of
from tests.support.required import CHECKOUT


def recorded(check, params, **sims):
    views = {name: collect(check, sim, **params) for name, sim in sims.items()}
    probes = step(check, **params).probes
    judged = {name: judge(check, view, **params) for name, view in views.items()}
    results = [replace(r, node=name, check=check.name) for name, found in judged.items() for r in found]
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
    recording = recorded(load_checks(None)[check], {}, bad=sim_node(fault), good=sim_node())
    (line,) = shown(recording, check, "marked")
    assert line.endswith(marked)
    serials = {f"<serial>{r.component.serial}</serial>" for r in recording.run.results if r.component}
    assert {line for line in shown(recording, check, "line") if "<serial>" in line} <= serials
    for named in (check, None):
        assert {text[4:].strip() for text in explain(recording, "bad", named).split("\n") if text[:1] == ">"} == {line}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "check", "marked", "note"),
    [
        ("acs-on", "gpudirect.rdma", r"0000:5a:00.0\nACSCtl:.*ReqRedir\+.*", ""),
        ("peermem-missing", "gpudirect.rdma", r"kernel=.*\nNVRM version.*", "There is no line peermem=1"),
        ("cpu-offline", "host.cpu", r"online:0-219\npresent:0-223", ""),
        ("disk-full", "host.disk", r"answer\t/\tblocks \d+ \d+ 120000 .*", "available blocks"),
        ("root-read-only", "host.disk", r"mount\t/\t.*\tro,.*", ""),
        ("mount-missing", "host.mounts", r"((mount\t/home\t.*|ask\t/scratch)\n?)+", "/scratch is missing"),
        ("nvme-missing", "host.nvme", r"(nvme[0-3] live .*\n?){4}", "missing from this list"),
        ("mig-left-on", "gpu.mig", r"<current_mig>Enabled.*\n<pending_mig>.*\n<mig_devices>None.*", ""),
        ("nvlink-unrouted", "nvlink.topology", r".*GPU0\tGPU1.*\nGPU3\tNODE.*", ""),
        ("driver-mismatch", "gpu.driver", r".*mismatch\nNVRM.*570.124.06.*(\nlib.*570.133.20){2}", ""),
        ("optic-dim", "ib.optics", r'"Rx Power Current .*,-11.204,.*', ""),
        ("optic-hot", "ib.optics", r'"Temperature .*"77 .*', ""),
        ("optic-noisy", "ib.optics", r'"Effective Physical BER": "3E-11",', ""),
    ],
    ids=lambda value: value[:16],
)
def test_cited_lines_are_marked_with_no_healthy_node_to_compare_with(sim_node, fault, check, marked, note):
    params = {"mounts": ["/home", "/scratch"]} if check == "host.mounts" else {}
    recording = recorded(load_checks(None)[check], params, bad=sim_node(fault))
    assert re.fullmatch(marked, "\n".join(shown(recording, check, "marked")))
    assert note in explain(recording, "bad", check)


def test_each_citation_names_a_code_and_a_probe_that_exist():
    checks = load_checks(None).values()
    codes = [f"{check.name}/{code}" for check in checks for code in re.findall(r"\[([\w-]+)\]", check.doc)]
    assert [glob for glob in table() if not matching(codes, glob)] == []
    sources = "".join(path.read_text() for path in (CHECKOUT / "plugins").rglob("*.py"))
    probes = {probe for entry in table().values() for probe in entry["lines"]} - {"identity"}
    assert [probe for probe in probes if f'"{probe}"' not in sources] == []


def stages(*rows):
    return "".join(json.dumps({"stage": "s", "gpu": gpu, **row}) + "\n" for gpu, row in rows)


@pytest.mark.parametrize(
    ("code", "observed", "sound", "faulty"),
    [
        ("wrong-results", "SM 77, in 6 of 6 runs", {"odd_sms": [[], []]}, {"odd_sms": [[], [77]]}),
        ("wrong-words", "4 wrong reads", {"wrong": [0, 0]}, {"wrong": [0, 4]}),
        ("below-peers", "1,519 Top/s", {"tera_ops": 1572.7}, {"tera_ops": 1518.7}),
    ],
)
def test_the_selftest_marks_only_the_failing_stage(code, observed, sound, faulty):
    gpu = Component("gpu", "GPU 3", index=3)
    found = problem("bad", "gpu-selftest", "wrong", code=f"gpu.selftest/{code}", observed=observed, component=gpu)
    output = stages((3, sound), (3, faulty), (6, sound), (4, {"wrong": 0}))
    recording = recording_of(found, nodes=0, checks=("gpu-selftest",), output=output)
    assert shown(recording, "gpu-selftest", "marked") == [stages((3, faulty)).strip()]


def test_a_cable_is_shown_from_the_sweep_that_another_node_made():
    said = explain(pages.fabric(), "dgx05", "fabric.cabling")
    assert "Evidence from dgx01: ibnetdiscover" in said
    marked = [line for line in said.splitlines() if line.startswith(">")]
    assert any('# "dgx05 mlx5_3"' in line for line in marked)
    assert any('# "leaf1-4" base port' in line for line in marked)
    assert "A port with no link is missing from the list." in said


def test_explain_is_short_unless_all_is_asked_for():
    short, whole = (explain(pages.audit(), "dgx02", "gpu.memory", in_full=full).splitlines() for full in (False, True))
    for lines in (short, whole):
        assert [line.split()[2] for line in lines if line[:1] == ">"] == [
            "<remapped_row_failure>Yes</remapped_row_failure>"
        ]
    assert len(short) < 30
    assert "Add --full" in short[-1]
    assert sum("| " in line for line in whole) == len(
        pages.audit().record("dgx02").evidence["gpu.memory"].stdout.splitlines()
    )


def test_the_probe_that_failed_is_the_evidence_of_an_unknown():
    evidence = {"fine": Evidence("a", "the tool is here"), "broken": Evidence("b", "", "no such device", 1)}
    plan = replace(NO_PLAN, checks={"own": RecordedCheck("", {}, tuple(evidence))})
    run = run_of(result("bad", "own", "unknown", "the tool failed"))
    assert "! no such device" in explain(Recording(run, plan, lambda _: NodeRecord(evidence=evidence)), "bad", "own")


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
