"""The BlueField cards, as the host sees them."""

from rackvet.api import Action, Component, NodeView, NotShown, Outcomes, check, ok, on_node, skip
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.ib_sysfs import IB_SYSFS
from rackvet_checks.sources.pci import MELLANOX, PCI_DEVICES

BLUEFIELD_IDS = {"a2d2", "a2d6", "a2dc"}  # the network functions of generations 1 to 3


@check("dpu.ready", probes=[PCI_DEVICES, IB_SYSFS])
def ready(node: NodeView) -> Outcomes:
    """The BlueField DPUs are present and linked.

    Fewer on the PCI bus than the profile's dpus is a failure [missing]. A DPU whose driver has not started warns
    [no-driver]. So does one with no link on any port [no-link], if the profile counts DPUs. One unused port is fine.
    """
    wanted = node.profile["dpus"] or 0
    functions = [device for device in node.read(PCI_DEVICES) if device.vendor == MELLANOX]
    cards = sorted({device.address.rpartition(".")[0] for device in functions if device.device in BLUEFIELD_IDS})
    if not (wanted or cards):
        yield skip("the node has no DPU")
        return
    if len(cards) < wanted:
        bus = Reporter(Action.INSPECT_HARDWARE, command=on_node("lspci -d 15b3:"), explains=("net.interfaces",))
        advice = "Power-cycle the node, since a reboot may not reset a DPU. If it is still missing, call the vendor."
        yield bus.shortfall("missing", len(cards), wanted, "DPUs are on the PCI bus", advice)
    ports = node.read(IB_SYSFS)
    if ports and node.now is None and not any(port.address for port in ports):
        raise NotShown("ibstat does not say which card a port is on")
    linked = {port.card for port in ports if port.linked}
    for card in cards:
        report = Reporter(Action.CHECK_FABRIC, component=Component("dpu", card, address=card))
        if not any(port.card == card for port in ports):
            yield report.warn(
                "no-driver",
                "a DPU is on the bus, but its driver has not started",
                "Its Arm system may not have finished booting. See the kernel log, then power-cycle the node.",
                action=Action.REBOOT,
                command=on_node(f"sudo dmesg | grep {card}"),
            )
        elif card not in linked and len(linked.intersection(cards)) < wanted:
            advice = "Check its cables and switch ports. If it is unused, lower dpus in the profile."
            yield report.warn("no-link", "a DPU has no link on any port", advice, command=on_node("ibstat"))
    yield ok(f"{len(cards)} DPUs are ready")
