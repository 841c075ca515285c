import pytest
from pydantic import ValidationError

from rackvet_checks.gpu.idle import gpu_idle
from rackvet_checks.gpu.mig import MIG_INSTANCES, gpu_mig
from rackvet_checks.gpu.settings import gpu_settings
from tests.support.judging import collect, judge, step, view
from tests.support.required import capture
from tests.support.smi import node_with, report, verdicts

UUID = "GPU-12345678-1234-1234-1234-123456789abc"
MIG_ON = {"mig_mode/current_mig": "Enabled", "mig_mode/pending_mig": "Enabled"}
DIVIDED = {**MIG_ON, "mig_devices": "<mig_device/>" * 2, "uuid": UUID}
LISTING = (
    f"GPU 0: H100 (UUID: {UUID})\n  MIG 4g.40gb  Device  0: (UUID: MIG-a)\n  MIG 3g.40gb  Device  1: (UUID: MIG-b)\n"
)


@pytest.mark.parametrize(
    ("changes", "params", "expected"),
    [
        ({"persistence_mode": "Disabled"}, {}, "warn fix-config"),
        ({"persistence_mode": "Disabled"}, {"persistence_mode": None}, "pass"),
        ({"ecc_mode/pending_ecc": "Disabled"}, {}, "warn fix-config"),
        ({}, {"ecc_mode": False}, "warn fix-config"),
        ({"compute_mode": "Exclusive_Process"}, {}, "warn fix-config"),
        ({"compute_mode": "Exclusive_Process"}, {"compute_mode": "Exclusive_Process"}, "pass"),
        ({"compute_mode": "Prohibited"}, {"compute_mode": None}, "fail fix-config"),
        ({"persistence_mode": None}, {}, "unknown"),
    ],
)
def test_settings(changes, params, expected):
    assert verdicts(judge(gpu_settings, node_with(changes, gpus=1), **params)) == expected


@pytest.mark.parametrize(
    ("changes", "layout", "expected"),
    [
        ({}, None, "skip"),
        ({}, [], "pass"),
        ({}, ["7g.80gb"], "fail fix-config"),
        (DIVIDED, None, "skip"),
        (DIVIDED, [], "fail fix-config"),
        (DIVIDED, {0: ["3g.40gb", "4g.40gb"]}, "pass"),
        (DIVIDED, {0: ["3g.40gb", "3g.40gb"]}, "fail fix-config"),
        (DIVIDED, ["3g.40gb", "4g.40gb"], "fail fix-config"),
        ({**DIVIDED, "uuid": "GPU-other"}, {0: ["3g.40gb", "4g.40gb"]}, "unknown"),
        (MIG_ON, None, "warn fix-config"),
        ({"mig_mode/pending_mig": "Enabled"}, [], "warn reset-gpu"),
    ],
)
def test_mig(changes, layout, expected):
    node = view({"nvidia-smi": report(changes, gpus=2), "nvidia-smi-list": LISTING})
    assert verdicts(judge(gpu_mig, node, mig_layout=layout)) == expected


def test_a_real_list_of_mig_instances():
    listed = view({"nvidia-smi-list": capture("nvidia-smi-misc/list-h100-590-mig.txt")}).read(MIG_INSTANCES)
    assert list(listed.values()) == [["3g.40gb", "2g.20gb", "1g.10gb", "1g.10gb"]]


def test_the_list_is_collected_only_for_a_declared_layout(sim_node):
    assert MIG_INSTANCES not in step(gpu_mig).probes
    assert len(collect(gpu_mig, sim_node(), mig_layout=["7g.80gb"]).read(MIG_INSTANCES)) == 8


def running(name, kind="C"):
    fields = f"<pid>7</pid><type>{kind}</type><process_name>{name}</process_name><used_memory>2000 MiB</used_memory>"
    return {"processes": f"<process_info>{fields}</process_info>", "fb_memory_usage/used": "2010 MiB", "uuid": UUID}


@pytest.mark.parametrize(
    ("changes", "gpus", "expected"),
    [
        (running("python"), None, "fail check-application"),
        (running("python"), ["0"], "fail check-application"),
        (running("python"), [UUID], "fail check-application"),
        (running("python"), [1, 2], "pass"),
        (running("python"), [], "skip"),
        (running("python") | DIVIDED, [0], "skip"),
        (running("python") | {"minor_number": "2"}, [0], "skip"),
        (running("python") | {"minor_number": "2"}, [0, 2], "fail check-application"),
        (running("python") | {"minor_number": "2"}, [UUID], "fail check-application"),
        (DIVIDED, [1], "skip"),
        (DIVIDED, [8], "skip"),
        (running("/usr/bin/nv-hostengine"), None, "pass"),
        (running("Xorg", "G"), None, "pass"),
        ({"fb_memory_usage/used": "9000 MiB"}, None, "fail reset-gpu"),
        ({"fb_memory_usage/used": "9000 MiB", "c2c_mode": "Enabled"}, None, "warn reset-gpu"),
        ({"processes": "N/A"}, None, "unknown"),
        ({}, [8], "unknown"),
    ],
)
def test_idle(changes, gpus, expected):
    assert verdicts(judge(gpu_idle, node_with(changes), gpus=gpus)) == expected


@pytest.mark.parametrize(("check", "params"), [(gpu_mig, {"mig_layout": ["half"]}), (gpu_idle, {"gpus": ["first"]})])
def test_bad_parameters_are_refused(check, params):
    with pytest.raises(ValidationError):
        step(check, **params)
