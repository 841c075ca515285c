"""Parts that were exchanged or flashed since the last run."""

from collections.abc import Iterator
from typing import NamedTuple

from rackvet.api import Action, Component, NodeView, Outcomes, Remember, check, ok, skip
from rackvet_checks.common.gpus import has_no_gpu
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.ib_sysfs import IB_SYSFS
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from rackvet_checks.sources.pci import PCI_DEVICES

REPLACED_ADVICE = "If nobody planned this, find out who did it. Burn the node in before it takes jobs."
FLASHED_ADVICE = "If nobody planned this, find out who did it, and see that the other nodes get the same version."


class Part(NamedTuple):
    kind: str
    place: str  # the PCI address, which stays the same when a lost device makes the others change their numbers
    component: Component
    serial: str | None
    firmware: str | None


def _parts(node: NodeView) -> Iterator[Part]:
    smi = node.get(NVIDIA_SMI)
    for gpu in (gpu for gpu in (smi.present if smi else ()) if gpu.address):
        yield Part("GPU", gpu.address, gpu.component, gpu.serial or gpu.uuid, gpu.vbios)
    for port in node.get(IB_SYSFS) or ():
        if port.number == 1:
            yield Part("adapter", port.address or port.device, port.adapter, port.guid, port.firmware)


@check("hardware.changes", probes=[NVIDIA_SMI, IB_SYSFS, PCI_DEVICES])
def hardware_changes(node: NodeView) -> Outcomes:
    """No GPU or network adapter was exchanged or flashed unnoticed.

    Warns, for one run, when the serial of the GPU at a PCI address or the GUID of the adapter there differs from the
    last one seen [exchanged], or its VBIOS or firmware does [flashed]. A missing part is left to the checks that count.
    The first run only records a baseline.
    """
    known = dict(node.remembered or {})
    parts = list(_parts(node))
    compared = any(part.place in known for part in parts)
    for part in parts:
        serial, firmware = known.get(part.place, (None, None))
        known[part.place] = part.serial or serial, part.firmware or firmware
        report = Reporter(Action.WATCH, component=part.component)
        if serial and part.serial and serial != part.serial:
            summary = f"the {part.kind} was exchanged"
            yield report.warn("exchanged", summary, REPLACED_ADVICE, observed=part.serial, expected=serial)
        elif firmware and part.firmware and firmware != part.firmware:
            summary = f"the {part.kind}'s firmware changed"
            yield report.warn("flashed", summary, FLASHED_ADVICE, observed=part.firmware, expected=firmware)
    yield Remember(known)
    if not has_no_gpu(node):
        node.read(NVIDIA_SMI)  # what could not be read is unknown, not unchanged
    if compared:
        yield ok("no serial or firmware has changed")
    else:
        yield skip("a change needs an earlier run to compare with" if parts else "the node has no GPU or RDMA adapter")
    node.read(IB_SYSFS)
