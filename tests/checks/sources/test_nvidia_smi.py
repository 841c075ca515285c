"""The parser, and every check of one report on real, simulated and damaged reports."""

from dataclasses import replace
from fnmatch import fnmatch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackvet.api import Blind, Evidence, unknown
from rackvet.engine.judge import judge_node
from rackvet.model.check import NotCollected
from rackvet_checks.gpu.count import gpu_count
from rackvet_checks.gpu.driver import gpu_driver
from rackvet_checks.gpu.error_rates import gpu_ecc_rate, gpu_pcie_replays
from rackvet_checks.gpu.idle import gpu_idle
from rackvet_checks.gpu.memory import gpu_memory
from rackvet_checks.gpu.mig import gpu_mig
from rackvet_checks.gpu.pcie import gpu_pcie
from rackvet_checks.gpu.power import gpu_power
from rackvet_checks.gpu.recovery import gpu_recovery
from rackvet_checks.gpu.settings import gpu_settings
from rackvet_checks.gpu.temperature import gpu_temperature
from rackvet_checks.gpu.throttle import gpu_throttle
from rackvet_checks.host.hardware_changes import hardware_changes
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from rackvet_sim.hardware import MODELS
from rackvet_sim.parts.gpu.smi import FAULTS
from tests.support.judging import collect, judge, remembered, statuses, step, view
from tests.support.required import capture, captures_in
from tests.support.smi import bus, healthy_report, report, verdicts

GPU_CHECKS = [
    gpu_count, gpu_driver, gpu_memory, gpu_recovery, gpu_temperature, gpu_power, gpu_throttle, gpu_pcie, gpu_settings,
    gpu_mig, gpu_idle, gpu_pcie_replays, gpu_ecc_rate,
]  # fmt: skip
CHECKS = [*GPU_CHECKS, hardware_changes]
NO_PERSISTENCE = {"gpu.settings": "warn fix-config"}
CAPTURES = {  # the driver, the GPUs listed, and every problem
    "a100-1gpu-570.xml": ("570.148.08", 1, {}),
    "a100-535-mig-trimmed.xml": ("535.54.03", 1, {"gpu.count": "unknown", **NO_PERSISTENCE}),
    "a10g-1gpu-515.xml": ("515.105.01", 1, NO_PERSISTENCE),
    "b200-8gpu-580.xml": ("580.105.08", 8, NO_PERSISTENCE),
    "gb200-4gpu-580.xml": ("580.173.02", 4, {}),
    "geforce-1gpu-418-no-doctype.xml": ("418.43", 1, NO_PERSISTENCE),
    "h100-8gpu-580.xml": ("580.105.08", 8, {}),
    "mocknvml-gb200-fabric-degraded.xml": ("580.65.06", 2, {}),  # its fault is nvlink.fabric's to find
    "mocknvml-gb200-lost.xml": ("580.65.06", 2, {"gpu.count": "fail reboot", "gpu.memory": "fail replace-hardware"}),
    "mocknvml-gb200-throttle-counters.xml": ("580.65.06", 2, {}),
    "t4-1gpu-515.xml": ("515.105.01", 1, {"gpu.idle": "fail check-application", **NO_PERSISTENCE}),
    "t4-1gpu-595.xml": ("595.91.07", 1, {}),
}
ERRORS = {
    "device-handle-unknown-error.txt": gpu_count,
    "driver-library-mismatch.txt": gpu_driver,
}


def parse(text):
    return view({"nvidia-smi": text}).read(NVIDIA_SMI)


def problems(text, profile="generic"):
    """By check, for a report that comes with no other evidence."""
    node, found = view({"nvidia-smi": text}, profile=profile), {}
    for check in CHECKS:
        judgement = judge_node(step(check), node)
        bad = [result for result in judgement.results if result.status.is_problem]
        if judgement.blind and not isinstance(judgement.blind, NotCollected):
            assert "raised" not in str(judgement.blind)
            bad.append(unknown(str(judgement.blind)))
        if bad:
            found[check.name] = verdicts(bad)
    return found


@pytest.mark.parametrize("name", CAPTURES)
def test_real_reports(name):
    text = capture(f"nvidia-smi-xml/{name}")
    assert (parse(text).driver, len(parse(text).gpus), problems(text)) == CAPTURES[name]


@pytest.mark.parametrize("name", CAPTURES)
def test_nothing_is_read_from_the_sections_that_the_parser_leaves_out(name):
    """It knows them by their tabs."""
    text = capture(f"nvidia-smi-xml/{name}")
    assert parse(text) == parse(text.replace("\t", "  "))


@pytest.mark.parametrize(("name", "check"), ERRORS.items())
def test_real_error_messages_fail_one_check_and_blind_the_rest(name, check):
    expected = {other.name: "unknown" for other in CHECKS} | {check.name: "fail reboot"}
    assert problems(capture(f"nvidia-smi-errors/{name}")) == expected


def test_other_forms_of_output_are_unknown():
    assert captures_in("nvidia-smi-misc")
    for name in captures_in("nvidia-smi-misc"):
        expected = {check.name: "unknown" for check in CHECKS}
        if "inforom-corrupted" in name:  # the warning is the same in every form
            expected["gpu.driver"] = "unknown, warn inspect-hardware"
        assert problems(capture(name)) == expected, name


def test_real_fabric_and_mig_details():
    well, ill = (gpu.fabric for gpu in parse(capture("nvidia-smi-xml/mocknvml-gb200-fabric-degraded.xml")).gpus)
    assert (well.health, ill.health, ill.status) == ("Healthy", "Unhealthy", "Success")
    assert ill.health_details["route_unhealthy"] == "True"
    (a100,) = parse(capture("nvidia-smi-xml/a100-535-mig-trimmed.xml")).gpus
    assert (a100.mig, len(a100.mig_devices), a100.utilization, a100.fabric.state) == (True, 4, None, None)


@pytest.mark.parametrize("text", [None, "", "N/A", "[N/A]", "Unknown Error", "GPU is lost", "nan", "1e999 C"])
def test_no_value_is_none_rather_than_zero(text):
    gpu = parse(report({"temperature/gpu_temp": text, "ecc_errors/volatile/dram_uncorrectable": text})).gpus[0]
    assert (gpu.thermal.core, gpu.memory.uncorrected) == (None, None)


@pytest.mark.parametrize("source", ['"SECRET"', 'SYSTEM "file://{}"'])
def test_entities_are_neither_expanded_nor_fetched(tmp_path, source):
    (tmp_path / "secret").write_text("SECRET")
    doctype = f"<!DOCTYPE nvidia_smi_log [<!ENTITY e {source.format(tmp_path / 'secret')}>]>"
    with pytest.raises(Blind) as blind:
        parse(doctype + report(gpus=1).replace("<serial>", "<serial>&e;"))
    assert "SECRET" not in str(blind.value)


@pytest.mark.parametrize(
    "name",
    ["a&b <c", "\x1b[2J", "</gpu><supported_clocks>", "\nUnable to determine the device handle for GPU0000:14:00.0"],
)
def test_a_process_name_cannot_change_the_verdict(name):
    process = "<process_info><process_name>NAME</process_name><used_memory>9 MiB</used_memory></process_info>"
    text = report({"processes": process}).replace("NAME", name)
    assert problems(text) == {"gpu.idle": "fail check-application"}


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.name)
def test_blind_checks_never_pass(check):
    for evidence in ("", "noise", Evidence("", stderr="sh: 1: nvidia-smi: not found", exit_status=127)):
        assert statuses(judge(check, view({"nvidia-smi": evidence}))) == {"unknown"}
    hung = view({"nvidia-smi": Evidence("", healthy_report(), exit_status=None, timed_out=True)})
    assert statuses(judge(check, hung)) == {"fail" if check is gpu_driver else "unknown"}


@pytest.mark.parametrize("check", GPU_CHECKS, ids=lambda check: check.name)
def test_a_login_node_is_skipped_but_a_dgx_without_gpus_is_not(check):
    evidence = {"nvidia-smi": Evidence("", exit_status=127), "pci-devices": bus(0)}
    assert statuses(judge(check, view(evidence))) == {"skip"}
    assert statuses(judge(check, view(evidence, profile="dgx-h100"))) == {"fail" if check is gpu_count else "unknown"}


@given(st.randoms(use_true_random=False), st.sampled_from(["drop", "swap", "garble"]))
def test_damage_never_turns_a_faulty_report_into_a_pass(random, damage):
    lines = capture("nvidia-smi-xml/mocknvml-gb200-lost.xml").splitlines()
    start, other = random.randrange(len(lines)), random.randrange(len(lines))
    if damage == "drop":
        del lines[start : start + random.randint(1, 40)]
    elif damage == "swap":
        lines[start], lines[other] = lines[other], lines[start]
    else:
        lines[start] = "".join(random.sample(lines[start], len(lines[start])))
    assert {"gpu.count", "gpu.memory"} <= problems("\n".join(lines)).keys()


def everything_on(sim, **options):
    """One view with the evidence for all the checks."""
    probes = tuple({probe.key: probe for check in CHECKS for probe in step(check).probes}.values())
    return collect(replace(gpu_count, probes=probes), sim, **options)


def second_run(first, second):
    views = {check: replace(second, remembered=remembered(check, first)) for check in CHECKS}
    return [result for check, node in views.items() for result in judge(check, node) if result.status.is_problem]


@pytest.mark.slow
@pytest.mark.parametrize("profile", MODELS)
def test_a_healthy_simulated_node_has_no_problem(sim_node, profile):
    node = everything_on(sim_node(profile=profile))
    assert second_run(node, node) == []


@pytest.mark.slow
@pytest.mark.parametrize("fault", [fault for fault in FAULTS if fault.runs_to_show <= 2], ids=lambda fault: fault.name)
def test_a_simulated_fault_has_one_cause(sim_node, fault):
    after = everything_on(sim_node(fault.name), timeout=5 if fault.name == "smi-hang" else None)
    before = everything_on(sim_node()) if fault.runs_to_show > 1 else after
    found = second_run(replace(before, now=after.now - 1, boot_id=after.boot_id), after)
    (cause,) = [result for result in found if result.check == fault.check]
    assert cause.status == fault.status
    assert all(any(fnmatch(other.check, glob) for glob in cause.explains) for other in found if other is not cause)
