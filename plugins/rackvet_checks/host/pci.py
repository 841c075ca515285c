"""The GPUs and network adapters as a saved lspci shows them."""

from collections.abc import Iterator, Sequence

from rackvet.api import (
    Action,
    Blind,
    Component,
    Evidence,
    NodeView,
    NotShown,
    Outcomes,
    Result,
    check,
    fail,
    ok,
    on_node,
    warn,
)
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.lspci import LSPCI, MELLANOX, NVIDIA, Function, parse_lspci
from rackvet_checks.sources.saved import saved_probe

NVSWITCH = "0680"
CYCLE = "Power-cycle the node. If that does not help, send the vendor the output of nvidia-bug-report.sh."


def parse_functions(evidence: Evidence) -> list[Function]:
    if functions := parse_lspci(evidence.stdout):
        return functions
    raise Blind("the output lists no PCI device")


FUNCTIONS = saved_probe("lspci", LSPCI, parse_functions)


@check("pci.devices", probes=[FUNCTIONS])
def devices(node: NodeView) -> Outcomes:
    """The GPUs, NVSwitches and network adapters in a saved lspci answer, with their full links.

    Only `rackvet inspect` runs this. A device that reads as all ones, `rev ff`, fails [off-the-bus]. So do fewer GPUs
    than the profile has [missing]; with no profile, five to seven GPUs beside NVSwitches warn. With -vv from root, it
    warns of a GPU or adapter on half its lanes or fewer, where others of its kind have all [narrow], and of ACS on the
    switch between a GPU and an adapter [acs]. Bridges are often narrow by design, and idle links slow down, so neither
    counts. With -v, it warns of a GPU whose memory has no address [unmapped].
    """
    functions = node.read(FUNCTIONS)
    gpus = [one for one in functions if one.is_gpu]
    adapters = [one for one in functions if one.vendor == MELLANOX and one.class_code.startswith("02")]
    switches = [one for one in functions if (one.vendor, one.class_code) == (NVIDIA, NVSWITCH)]
    if not (gpus or adapters or switches):
        raise NotShown("lspci lists no GPU and no RDMA adapter")
    for one in (one for one in (*gpus, *adapters, *switches) if not one.answers):
        summary = "a device has fallen off the PCI bus"
        yield fail(summary, code="off-the-bus", action=Action.REBOOT, advice=CYCLE, component=_component(one))
    for one in (one for one in gpus if one.answers and not one.is_mapped):
        report = Reporter(Action.FIX_CONFIG, component=_component(one))
        advice = "The driver cannot use it. Turn on the BIOS's decoding above 4 GB, or boot with pci=realloc."
        yield report.warn("unmapped", "a GPU's memory was given no address", advice)
    expected = node.profile["gpus"] or (8 if switches and len(gpus) > 4 else 0)
    if 0 < len(gpus) < expected and "..." not in node.evidence(FUNCTIONS).stdout.splitlines():
        summary, verdict = f"{len(gpus)} of {expected} GPUs are on the PCI bus", fail if node.profile["gpus"] else warn
        yield verdict(summary, code="missing", action=Action.REBOOT, advice=CYCLE, explains=("gpu.count",))
    yield from _narrow([*gpus, *adapters])
    yield from _acs([one for one in functions if one.buses], gpus, adapters)
    links = "links are in order" if any(one.width for one in (*gpus, *adapters)) else "links are not shown"
    yield ok(f"GPUs: {len(gpus)}, NVSwitches: {len(switches)}, adapter functions: {len(adapters)}; their {links}")


def _component(one: Function) -> Component:
    kind = "GPU" if one.is_gpu else "adapter" if one.vendor == MELLANOX else "NVSwitch"
    return Component(kind.lower(), f"{kind} {one.address}", address=one.address)


def _narrow(functions: Sequence[Function]) -> Iterator[Result]:
    """Slots with half of a card's lanes are common, so such a card counts only beside an equal one that has all."""
    full = {(one.vendor, one.device, one.class_code, one.width) for one in functions if one.width == one.max_width}
    for one in functions:
        if one.answers and one.width and one.max_width and one.width < one.max_width:
            has_twin = (one.vendor, one.device, one.class_code, one.max_width) in full
            is_c2c = one.is_gpu and one.width == 1 and not has_twin  # a Grace superchip's GPU has one lane
            if (has_twin or 2 * one.width < one.max_width) and not is_c2c:
                command = on_node(f"sudo lspci -vv -s {one.address}")
                report = Reporter(Action.INSPECT_HARDWARE, component=_component(one), command=command)
                advice = "Unless its slot is narrow by design, power-cycle the node, then have the card reseated."
                yield report.warn("narrow", f"the PCIe link is x{one.width}, not x{one.max_width}", advice)


def _acs(bridges: Sequence[Function], gpus: Sequence[Function], adapters: Sequence[Function]) -> Iterator[Result]:
    above = {one: {bridge for bridge in bridges if bridge.leads_to(one)} for one in (*gpus, *adapters)}
    ways = (above[gpu] ^ above[adapter] for gpu in gpus for adapter in adapters if above[gpu] & above[adapter])
    if enabled := sorted({bridge.address for way in ways for bridge in way if bridge.redirects}):
        yield warn(
            "ACS is on between a GPU and its adapter",
            code="acs",
            action=Action.FIX_CONFIG,
            observed=enabled,
            advice="On bare metal this slows or hangs NCCL, so turn it off in the BIOS. A host of virtual machines "
            "needs it. `rackvet run audit --only gpudirect.rdma` tells which this is.",
        )
