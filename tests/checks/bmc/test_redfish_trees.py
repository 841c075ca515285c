"""Captured and simulated Redfish trees, read over HTTPS."""

import json
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackvet_checks.bmc.probes import EVENT_PROBES
from rackvet_sim.redfish import Reply
from rackvet_sim.redfish_tree import CHASSIS, MANAGER
from tests.support.bmc import audit, events, power, problems, reachable, sensors
from tests.support.judging import judge, measured, only, statuses, view
from tests.support.redfish import ask, captured_tree
from tests.support.required import capture

ENTRIES = f"{MANAGER}/LogServices/SEL/Entries"
LEAK = ("bmc.sensors", "fail", "Chassis_0_LeakDetector_1_ColdPlate")
GB200 = {LEAK, ("bmc.sensors", "warn", "HGX_CPU_0"), ("bmc.sensors", "warn", "HGX_CPU_1")}


@pytest.mark.parametrize("expands", [True, False])
@pytest.mark.parametrize(
    ("name", "profile", "expected", "most_requests"),
    [
        ("dgx-h100", "dgx-h100", set(), (20, 74)),
        ("gb200-nvl", "gb200", GB200, (17, 107)),
        ("dmtf-rackmount1", "generic", {("bmc.power", "warn", "PSU 1")}, (13, 15)),
    ],
)
def test_captured_trees(serve, name, profile, expected, most_requests, expands):
    server = serve(captured_tree(name), expands=expands)
    results = audit(server.bmc, profile=profile)
    assert problems(results) == expected
    assert results[0].observed == "on"
    assert len(server.requests) <= most_requests[not expands]
    assert len(server.connections) == 3


def test_the_real_dgx_h100_passes_on_evidence(serve):
    results = audit(serve(captured_tree("dgx-h100")).bmc, profile="dgx-h100")
    assert [(r.status, r.observed) for r in results] == [("pass", "on"), ("pass", 160), ("pass", 6), ("pass", 75)]


def test_the_gb200s_stopped_fan_shows_in_a_window_that_reaches_it(serve):
    result = only(judge(events, ask(serve(captured_tree("gb200-nvl")).bmc, events), window="30d"))
    assert result.subject == "Chassis_0_FAN_2_FRONT critical low threshold assert."
    assert result.observed.endswith("17 d ago")


@pytest.mark.parametrize("broken", ["Chassis_0/Sensors", "HGX_GPU_0"])
def test_a_leak_counts_while_the_tray_is_off_or_something_else_cannot_be_read(serve, broken):
    tray = captured_tree("gb200-nvl") | {f"/redfish/v1/Chassis/{broken}": Reply(500)}
    server = serve(tray, expands=False)
    assert problems(audit(server.bmc, profile="gb200")) == GB200 | {("bmc.sensors", "unknown", None)}
    tray["/redfish/v1/Systems/System_0"]["PowerState"] = "Off"
    assert problems(audit(server.bmc, profile="gb200")) == {LEAK}


def test_overlapping_sensor_pages_count_each_sensor_once(serve):
    dgx = captured_tree("dgx-h100")
    del dgx[CHASSIS]["Thermal"], dgx[CHASSIS]["Power"]
    dgx[f"{CHASSIS}/Sensors"]["Members"][100:] = []
    for path, page in dgx.items():
        if "$skip" in path:
            page["Members"] = [dgx[member["@odata.id"]] for member in page["Members"]]
    assert only(judge(sensors, ask(serve(dgx).bmc, sensors))).observed == 218


@pytest.mark.parametrize(
    ("profile", "dead", "status"), [("dgx-h100", 2, "warn"), ("dgx-h100", 3, "fail"), ("dgx-b200", 2, "fail")]
)
def test_redundancy_comes_from_the_profile(serve, profile, dead, status):
    dgx = captured_tree("dgx-h100")
    dgx[f"{CHASSIS}/Sensors/PWR_PSU0"]["Status"]["State"] = "Absent"
    for psu in range(1, dead):
        dgx[f"{CHASSIS}/Sensors/PWR_PSU{psu}"]["Reading"] = 0
    results = judge(power, ask(serve(dgx).bmc, power, profile=profile))
    assert problems(results) == {("bmc.power", status, f"PSU {psu}") for psu in range(dead)}


def test_supplies_in_the_old_schema(serve, tree):
    legacy = tree[f"{CHASSIS}/Power"] = json.loads(capture("redfish/supermicro-power.json"))
    bmc = serve(tree).bmc
    assert only(judge(power, ask(bmc, power))).observed == 8
    legacy["Redundancy"][0]["Status"]["Health"] = "Warning"
    assert "redundancy is lost" in only(judge(power, ask(bmc, power))).summary
    legacy["PowerSupplies"][2]["Status"]["Health"] = "Critical"
    assert problems(judge(power, ask(bmc, power))) == {("bmc.power", "warn", "PSU 3")}


@pytest.mark.parametrize(("listed", "status"), [(0, "unknown"), (5, "warn")])
def test_a_short_list_of_supplies_does_not_pass(serve, tree, listed, status):
    del tree[f"{CHASSIS}/PowerSubsystem/PowerSupplies"]["Members"][listed:]
    assert only(judge(power, ask(serve(tree).bmc, power, profile="dgx-h100"))).status == status


def test_a_supply_with_no_status_and_no_power_sensor_is_unknown(serve, tree):
    del tree[f"{CHASSIS}/Sensors/PWR_PSU4"]
    assert only(judge(power, ask(serve(tree).bmc, power, profile="dgx-h100"))).status == "unknown"


def test_a_flat_clock_battery_only_warns(serve, tree):
    for voltage in tree[f"{CHASSIS}/Power"]["Voltages"][-2:]:
        voltage["Status"]["Health"] = "Critical"
    results = judge(sensors, ask(serve(tree).bmc, sensors))
    assert {result.subject: result.status for result in results} == {"VOLT_3.3V": "fail", "VOLT_3V_BATTERY": "warn"}


def entry(number, moment, **fields):
    return {"@odata.id": f"{ENTRIES}/{number}", "Id": str(number), "Created": moment.isoformat(), **fields}


@pytest.mark.parametrize(("newest_first", "skips"), [(False, True), (True, True), (False, False)])
def test_the_newest_entry_of_a_long_log_is_found_or_the_result_is_unknown(serve, tree, newest_first, skips):
    now = datetime.now(timezone.utc)
    log = [entry(number, now - timedelta(minutes=3000 - number), Severity="OK") for number in range(3000)]
    log[-1] |= {"Severity": "Critical", "Message": "too hot"}
    if newest_first:
        log.reverse()

    def page(target):
        start = int(target.partition("=")[2] or 0) if skips or "token" in target else 0
        more = {"Members@odata.nextLink": f"{ENTRIES}?token={start + 75}"} if start + 75 < len(log) else {}
        return Reply(
            200, json.dumps({"Members": log[start : start + 75], "Members@odata.count": 3000, **more}).encode()
        )

    server = serve({**tree, ENTRIES: page})
    assert only(judge(events, ask(server.bmc, events))).status == ("warn" if skips else "unknown")
    assert sum("Entries" in target for target in server.requests) <= (4 if skips else 22)


@pytest.mark.parametrize(
    ("clock_days", "event_days", "fields", "status"),
    [
        (-1500, -1500.5, {}, "warn"),
        (-1500, -1502, {}, "pass"),
        (-1500, -0.5, {}, "warn"),  # the clock was set back after the event
        (-1500, -2, {}, "pass"),
        (0, 9000, {}, "pass"),
        (0, -0.5, {"Resolved": True}, "pass"),
        (0, -0.5, {"EntryCode": "Deassert"}, "pass"),
    ],
)
def test_which_critical_entries_count(serve, tree, clock_days, event_days, fields, status):
    now = datetime.now(timezone.utc)
    tree[MANAGER]["DateTime"] = (now + timedelta(clock_days)).isoformat()
    tree[ENTRIES] = {"Members": [entry(1, now + timedelta(event_days), Severity="Critical", Message="hot", **fields)]}
    node = ask(serve(tree).bmc, events)
    assert only(judge(events, node)).status == status
    log = node.read(EVENT_PROBES[-1])
    assert log.clock - log.read_at == pytest.approx(clock_days * 86400, abs=600)


def test_damaged_evidence_never_hides_the_leak(serve):
    evidence = ask(serve(captured_tree("gb200-nvl")).bmc, sensors).evidence(sensors.probes[2])

    @given(st.integers(0, len(evidence.stdout) - 1), st.integers().map(Random))
    def never_passes(cut, random):
        pieces = evidence.stdout.split(",")
        random.shuffle(pieces)
        for text in (evidence.stdout[:cut], ",".join(pieces), "{}", "[]"):
            assert "pass" not in statuses(judge(sensors, view({"redfish-sensors": replace(evidence, stdout=text)})))

    never_passes()


@pytest.mark.slow
def test_a_resource_of_any_shape_never_crashes_a_probe(serve, tree):
    server = serve(tree, expands=False)
    read = [path for path in tree if "/Sensors/" not in path and "HGX" not in path]
    junk = st.sampled_from([None, 7, "text", [], [None], {}, {"@odata.id": 7}, {"@odata.id": "\0"}])

    @given(st.sampled_from([(path, key) for path in read for key in tree[path]]), junk)
    def survives(place, value):
        path, key = place
        server.tree = {**tree, path: {**tree[path], key: value}}
        assert not [r for r in audit(server.bmc, profile="dgx-h100") if "raised" in r.summary or r.status == "fail"]

    survives()


@pytest.mark.parametrize(
    ("log", "code"),
    [
        ({"OverWritePolicy": "NeverOverWrites", "MaxNumberOfRecords": 12}, "log-full"),
        ({"OverWritePolicy": "NeverOverWrites", "MaxNumberOfRecords": 13}, None),
        ({"OverWritePolicy": "Unknown", "Overflow": True}, "log-full"),
        ({"OverWritePolicy": "WrapsWhenFull", "MaxNumberOfRecords": 12, "Overflow": True}, None),
    ],
)
def test_a_full_log_warns_unless_it_wraps(serve, tree, log, code):
    tree[ENTRIES.removesuffix("/Entries")] |= log
    assert only(judge(events, ask(serve(tree).bmc, events))).short_code == code


def test_what_the_real_dgx_h100_measures(serve):
    node = ask(serve(captured_tree("dgx-h100")).bmc, sensors, events, profile="dgx-h100")
    assert measured(reachable, node) == {None: {"serial": "1662923610124", "bios": "1.1.3"}}
    assert measured(sensors, node) == {None: {"inlet_temperature_celsius": 22}}
    assert measured(events, node) == {"BMC": {"firmware": "23.11.20"}}
    assert measured(power, node) == {f"PSU {number}": {"health": "OK"} for number in range(6)}


def test_a_leak_detector_that_does_not_answer_hides_no_other(serve):
    detectors = "/redfish/v1/Chassis/Chassis_0/ThermalSubsystem/LeakDetection/LeakDetectors"
    tray = captured_tree("gb200-nvl")
    tray |= {path: Reply(500) for path in tray if path.startswith(f"{detectors}/") and LEAK[2] not in path}
    assert problems(audit(serve(tray, expands=False).bmc, profile="gb200")) == GB200 | {
        ("bmc.sensors", "unknown", None)
    }
