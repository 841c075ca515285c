import pytest

from rackvet.api import Blind, check, ok
from rackvet_checks.sources.pci import PCI_DEVICES
from tests.support.judging import collect, view


@check("test.pci", probes=[PCI_DEVICES])
def reads_the_bus(node):
    yield ok("read")


@pytest.mark.parametrize(("profile", "count"), [("dgx-h100", 8), ("gb200", 4)])
def test_gpus_are_found_by_class_with_their_bridges(sim_node, profile, count):
    gpus = [device for device in collect(reads_the_bus, sim_node(profile=profile)).read(PCI_DEVICES) if device.is_gpu]
    assert len(gpus) == count
    assert (gpus[0].address, gpus[0].bridges) == ("0000:14:00.0", ("0000:10:01.0", "0000:11:00.0", "0000:12:02.0"))


@pytest.mark.parametrize(
    "output", ["", "0x030200 0x10de 0x2330 /sys/devices/pci0000:10/0000:10:01.0\n", "noise\nend\n"]
)
def test_a_cut_or_garbled_list_is_blind(output):
    with pytest.raises(Blind):
        view({"pci-devices": output}).read(PCI_DEVICES)
