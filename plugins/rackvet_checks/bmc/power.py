"""The power supplies, against what the model needs."""

from rackvet.api import (
    Action,
    Blind,
    Component,
    Measure,
    NodeView,
    NotShown,
    Outcomes,
    Result,
    ok,
    on_node,
    skip,
)
from rackvet_checks.bmc.probes import IF_IT_LASTS, SENSOR_PROBES, bmc_check, is_powered_off
from rackvet_checks.bmc.records import Health, Readings, Supply
from rackvet_checks.common.reporter import Reporter

REPORT = Reporter(
    Action.INSPECT_HARDWARE, command=on_node("sudo ipmitool sdr type 'Power Supply'"), explains=("bmc.events",)
)
ADVICE = (
    "Check the supply's LED, its cord, and the outlet and breaker of the PDU; the same supply down on several nodes is "
    "a lost feed. If it has input and stays down, reseat it, then have the vendor replace it."
)


def _powered_by_the_rack(node: NodeView) -> str | None:
    return "the rack supplies this model's power" if node.profile["psus"] == 0 else None


@bmc_check("bmc.power", SENSOR_PROBES, skip_if=_powered_by_the_rack)
def power(node: NodeView, readings: Readings) -> Outcomes:
    """Every power supply is present and gives power.

    One that has failed, lost its input or is missing warns while as many are left as the profile needs [supply-down],
    and fails below that [too-few]. The BMC's own idea of how many are needed is not used: a DGX H100's says one. Where
    a supply has no status, as on that model, its power draw decides. It also warns of a supply in doubt
    [supply-warning], lost redundancy [redundancy-lost], fewer supplies listed than the profile has [unlisted], and a
    BMC that is too slow to log in to [slow]. A tray that the rack powers, or a node that is off, is skipped.
    """
    installed = node.profile["psus"]
    if is_powered_off(node):
        yield skip("the node is powered off")
        return
    problems = _faulty_supplies(readings, installed, node.profile["psus_needed"] or 1)
    yield from problems
    present = [supply for supply in readings.supplies if supply.present]
    yield from (Measure(_psu(supply), {"health": supply.health and supply.health.value}) for supply in present)
    if readings.redundancy_lost and not problems:
        yield REPORT.warn("redundancy-lost", "the BMC says that power redundancy is lost", ADVICE)
    if not readings.has_states:
        raise NotShown("this table does not give the states of power supplies")
    if readings.supplies_missed:
        raise Blind(f"the power supplies could not all be read: {readings.supplies_missed}", IF_IT_LASTS)
    if not (present or installed):
        yield skip("the BMC lists no power supply")
        return
    if not present or any(supply.health is None for supply in present):
        raise Blind("the BMC does not tell the state of every power supply", "Try the other bmc_protocol.")
    if len(readings.supplies) < (installed or 0):
        summary = "the BMC lists too few power supplies"
        yield REPORT.warn("unlisted", summary, ADVICE, observed=len(readings.supplies), expected=installed)
    yield ok("every power supply gives power", observed=len(present), expected=installed)


def _faulty_supplies(readings: Readings, installed: int | None, needed: int) -> list[Result]:
    present = [supply for supply in readings.supplies if supply.present]
    down = [supply for supply in present if supply.health is Health.CRITICAL]
    total = max(installed or 0, len(present))
    down += [supply for supply in readings.supplies if not supply.present][: total - len(present)]
    if total - len(down) < needed:
        verdict, code, summary = REPORT.fail, "too-few", "too few power supplies are left for full load"
    else:
        verdict, code, summary = REPORT.warn, "supply-down", "a power supply gives no power"
    problems, expected = {}, f"{total} working, {needed} at least"
    for psu in down:
        problems[psu.name] = verdict(code, summary, ADVICE, component=_psu(psu), observed=psu.state, expected=expected)
    doubts = [(supply.name, supply.state) for supply in present if supply.health is Health.WARNING]
    doubts += [(s.supply, f"{s.name}: {s.reading}") for s in readings.sensors if s.supply and s.health is not Health.OK]
    for name, state in doubts:
        summary, part = "a power supply shows a warning", Component("psu", name)
        problems.setdefault(name, REPORT.warn("supply-warning", summary, ADVICE, component=part, observed=state))
    return list(problems.values())


def _psu(supply: Supply) -> Component:
    return Component("psu", supply.name, serial=supply.serial)
