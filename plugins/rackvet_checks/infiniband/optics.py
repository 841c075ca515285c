"""Bit error rates, and each module's temperature and light against its own limits."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rackvet.api import (
    Action,
    Blind,
    Component,
    Evidence,
    Form,
    Measure,
    NodeView,
    Outcomes,
    Probe,
    Result,
    ToolMissing,
    check,
    ok,
    on_node,
    skip,
    unknown,
)
from rackvet_checks.common.blind import as_unknown
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.ib_sysfs import ADAPTER_FUNCTIONS, ETHERNET, IB_SYSFS, INFINIBAND, compute_ports
from rackvet_checks.sources.rows import rows_before_end

OPTIONS = "-m -c --json"
WANTED = f"It has to be the whole output of: mlxlink -d DEVICE {OPTIONS}"
CLEAN = "Clean the fibre's ends and reseat the module. If that does not help, replace the cable or the module."
FEWEST_ERRORS = 3  # just after the counters are cleared, a single error is a high rate
# By mlxlink's key: the code, the words, the unit, and how near to the module's own limit is a warning.
GAUGES = {
    "Temperature [C]": ("temperature", "temperature", "C", 5),
    "Rx Power Current [dBm]": ("receive-power", "received light", "dBm", 1),
    "Tx Power Current [dBm]": ("transmit-power", "sent light", "dBm", 1),
    "Bias Current [mA]": ("bias", "laser current", "mA", 0),
    "Voltage [mV]": ("voltage", "voltage", "mV", 0),
}
FLAGS = ("Module FW Fault", "DataPath FW Fault", "Tx Fault [per lane]")


@dataclass(frozen=True)
class Link:
    is_up: bool
    lanes: int | None  # in use; the others may be dark
    module: Mapping[str, Any]
    counters: Mapping[str, Any]

    def count(self, key: str) -> float | None:
        """A link with no errors prints a rate of 15E-255."""
        text = str(self.counters.get(key))
        return (0 if float(text) < 1e-200 else float(text)) if re.fullmatch(r"\d+(\.\d+)?(E-?\d+)?", text) else None

    def gauge(self, key: str) -> tuple[list[float], float, float] | None:
        """Each lane's value, and the module's limits. A copper cable has none."""
        number = r"-?\d+(?:\.\d+)?"
        found = re.fullmatch(rf"({number}(?:, ?{number})*) \[({number})\.\.({number})\]", str(self.module.get(key)))
        if not found or float(found[2]) >= float(found[3]):
            return None
        return [float(lane) for lane in found[1].split(",")], float(found[2]), float(found[3])


def _link(text: str) -> Link | Blind:
    try:
        report = json.JSONDecoder().raw_decode(text[text.index("{") :])[0]
        if report["status"]["code"] and not (report.get("result") or {}).get("output"):
            return Blind(f"mlxlink failed: {str(report['status']['message']).strip()[:120]}", WANTED)
        output = report["result"]["output"]
        state, counters = output["Operational Info"], output.get("Physical Counters and BER Info", {})
        width = re.fullmatch(r"(\d+)x", str(state.get("Width")))
        return Link(
            state["State"] == "Active",
            int(width[1]) if width else None,
            dict(output.get("Module Info", {})),
            dict(counters),
        )
    except (ValueError, KeyError, TypeError, AttributeError):
        if "sudo refused" in text:
            advice = "`rackvet doctor fabric --sudoers` prints the rule."
            return Blind("mlxlink needs root, and sudo refused", advice, code="sudo-refused")
        return Blind("the output of mlxlink was not recognised", WANTED, code="not-recognised")


def parse_links(evidence: Evidence) -> dict[str, Link | Blind]:
    """By device. One bare report is a port with no name."""
    if evidence.stdout.lstrip().startswith("{"):
        if isinstance(link := _link(evidence.stdout), Blind):
            raise link
        return {"port": link}
    rows = rows_before_end(evidence, r"(\w+) (.*)", "mlxlink did not finish", WANTED)
    return {device: _link(text) for device, text in rows}


MLXLINK = Probe(
    "mlxlink",
    ADAPTER_FUNCTIONS
    + f"""\
command -v mlxlink >/dev/null || {{ echo "mlxlink: not found" >&2; exit 127; }}
for adapter in "$SYSROOT"/sys/class/infiniband/*; do
  locate "$adapter" && ! is_smi "$adapter" && ! is_nvlink_bridge "$adapter" || continue
  printf '%s %s\\n' "${{adapter##*/}}" "$(as_root mlxlink -d "${{adapter##*/}}" {OPTIONS} 2>&1 | tr -s ' \\n\\t' ' ')"
done
echo end
""",
    parse_links,
    timeout=90,
    root=tuple(f"mlxlink -d {device} {OPTIONS}" for device in ("mlx5_[0-9]", "mlx5_[0-9][0-9]")),
    forms=(Form(f"mlxlink {OPTIONS}", r'"(Module Info|Operational Info|Raw Physical BER)"', typed=r"mlxlink\b"),),
)


@check("ib.optics", probes=[MLXLINK, IB_SYSFS])
def optics(node: NodeView, *, effective_ber: float = 1e-12, symbol_ber: float = 1e-14, roce: bool = False) -> Outcomes:
    """The compute ports' signal is clean, and their modules are within their own limits.

    Errors that correction could not mend warn above `effective_ber` [effective-ber], and symbol errors above
    `symbol_ber` [symbol-ber]; a thousand times either fails. Raw errors are only recorded, since every healthy optic
    has them. A module fails outside its own limits, and warns within 5 C or 1 dB of them: [temperature],
    [receive-power], [transmit-power], [bias], [voltage]. One that reports a fault fails [module-fault]. Skipped without
    mlxlink.
    """
    try:
        links = node.read(MLXLINK)
    except ToolMissing:
        yield skip("mlxlink is not installed; it comes with NVIDIA's MFT")
        return
    layer = ETHERNET if roce else INFINIBAND
    devices = [port.device for port in compute_ports(node, layer)] if node.has(IB_SYSFS) else list(links)
    lit = 0
    for device in dict.fromkeys(devices):
        link = links.get(device) or Blind("mlxlink gave nothing for a compute port", WANTED)
        if isinstance(link, Blind):
            yield as_unknown(link, subject=device)
            continue
        serial = link.module.get("Vendor Serial Number")
        module = Component("optic", device, serial=str(serial) if serial not in (None, "", "N/A") else None)
        yield _measure(module, link)
        yield from _faults(module, link)
        if link.is_up:
            lit += 1
            yield from _error_rate(module, link, "effective-ber", "Effective Physical", effective_ber)
            yield from _error_rate(module, link, "symbol-ber", "Symbol", symbol_ber)
            yield from _gauges(module, link)
    yield ok(f"{lit} links have a clean signal") if lit else skip("no compute port has a link")


def _measure(module: Component, link: Link) -> Measure:
    heat, light = link.gauge("Temperature [C]"), link.gauge("Rx Power Current [dBm]")
    rates = {"raw_ber": link.count("Raw Physical BER"), "effective_ber": link.count("Effective Physical BER")}
    levels = {"temperature_celsius": max(heat[0]) if heat else None, "receive_dbm": min(light[0]) if light else None}
    return Measure(module, rates | levels)


def _about(module: Component, seen: str) -> Reporter:
    seen += f" (serial {module.serial})" if module.serial else ""
    command = on_node(f"sudo mlxlink -d {shlex.quote(module.name)} -m -c")
    return Reporter(Action.CHECK_FABRIC, component=module, observed=seen, command=command)


def _faults(module: Component, link: Link) -> Iterator[Result]:
    if raised := [flag.partition(" [")[0] for flag in FLAGS if "1" in str(link.module.get(flag))]:
        report, advice = _about(module, ", ".join(raised)), "Reseat it once; then replace it."
        yield report.fail("module-fault", "a module reports a fault", advice, action=Action.REPLACE_HARDWARE)


def _error_rate(module: Component, link: Link, code: str, key: str, limit: float) -> Iterator[Result]:
    rate, errors = link.count(f"{key} BER"), link.count(f"{key} Errors")
    if rate is None and key != "Symbol":  # only an InfiniBand link has that one
        yield unknown("a link's bit error rate could not be read", component=module, advice=WANTED)
    elif rate and rate > limit and (errors is None or errors >= FEWEST_ERRORS):
        report = _about(module, f"{rate:g}")
        summary = f"a link's {key.split()[0].lower()} bit error rate is high"
        yield (report.fail if rate > 1000 * limit else report.warn)(code, summary, CLEAN, expected=f"at most {limit:g}")


def _gauges(module: Component, link: Link) -> Iterator[Result]:
    for key, (code, words, unit, margin) in GAUGES.items():
        lanes, low, high = link.gauge(key) or ([], 0, 0)
        if not (in_use := lanes[: link.lanes]):
            continue
        room, value = min((min(lane - low, high - lane), lane) for lane in in_use)  # of the lane nearest to a limit
        if room < margin:
            advice = "Check the airflow at the back of the node, and the other modules." if unit == "C" else CLEAN
            summary = f"a module's {words} is {'outside' if room < 0 else 'near'} its limits"
            report, limits = _about(module, f"{value:g} {unit}"), f"{low:g} to {high:g} {unit}"
            yield (report.fail if room < 0 else report.warn)(code, summary, advice, expected=limits)
