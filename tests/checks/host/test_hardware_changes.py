import pytest

from rackvet_checks.host.hardware_changes import hardware_changes
from tests.support.judging import judge, only, remembered, view
from tests.support.smi import bus, report


def adapter(firmware="28.39.1002", guid="aaaa:0000:0000:0001"):
    files = {"fw_ver": firmware, "node_guid": guid, "ports/1/state": "4: ACTIVE", "ports/1/link_layer": "InfiniBand"}
    return "".join(f"/sys/class/infiniband/mlx5_0/{name}:{value}\n" for name, value in files.items())


def last_of(*runs):
    memory = None
    for changed in runs:
        node = view({"nvidia-smi": report(gpus=2), "ib-sysfs": adapter(), **changed}, remembered=memory)
        memory = remembered(hardware_changes, node)
    return only(judge(hardware_changes, node))


def test_the_first_run_records_a_baseline():
    assert last_of({}).summary.startswith("a change needs an earlier run")
    assert last_of({}, {}).status == "pass"


@pytest.mark.parametrize(
    ("changed", "subject", "summary"),
    [
        ({"nvidia-smi": report({"serial": "1", "vbios_version": "2"}, gpus=2)}, "GPU 0", "the GPU was exchanged"),
        ({"nvidia-smi": report({"vbios_version": "2"}, gpus=2)}, "GPU 0", "the GPU's firmware changed"),
        ({"ib-sysfs": adapter(guid="bbbb:0000:0000:0002")}, "mlx5_0", "the adapter was exchanged"),
        ({"ib-sysfs": adapter(firmware="28.43.1014")}, "mlx5_0", "the adapter's firmware changed"),
    ],
    ids=["serial", "vbios", "guid", "firmware"],
)
def test_a_change_warns_once_even_across_a_blind_run(changed, subject, summary):
    result = last_of({}, {"nvidia-smi": "", "ib-sysfs": ""}, changed)
    assert (result.status, result.subject, result.summary) == ("warn", subject, summary)
    assert last_of({}, changed, changed).status == "pass"


def test_a_gpu_that_goes_and_comes_back_is_no_change():
    gone = {"nvidia-smi": report(gpus=1)}
    assert last_of({}, gone).status == last_of({}, gone, {}).status == "pass"


@pytest.mark.parametrize("probe", ["nvidia-smi", "ib-sysfs"])
def test_what_cannot_be_read_is_not_unchanged(probe):
    assert last_of({}, {probe: ""}).status == "unknown"


def test_a_node_without_gpus_still_has_its_adapters_followed():
    login = {"nvidia-smi": "", "pci-devices": bus(0)}
    assert last_of(login, login).status == "pass"
