"""NVL72 racks: the domain, IMEX, and what many trays share."""

from dataclasses import replace

import pytest

from rackvet.api import Evidence, SchedulerJob
from rackvet.engine.judge import judge_node
from rackvet.model.errors import ConfigError
from rackvet_checks.bmc import ipmi_parse, redfish_parse
from rackvet_checks.gpu.xid import gpu_xid
from rackvet_checks.nvlink.domain import domain
from rackvet_checks.nvlink.imex import imex
from rackvet_checks.nvlink.links import links
from tests.support.commands import rackvet
from tests.support.judging import collect, judge, measured, only, statuses, step, view
from tests.support.required import capture, capture_path
from tests.support.smi import report

HUNG = Evidence("", exit_status=None, timed_out=True)


def tray(number, rack=1, clique=1, changes=None, evidence=None, **context):
    place = {
        "platformInfo/chassis_serial_number": f"182{rack}",
        "fabric/clusterUuid": f"0000000{rack}-0000-0000-0000-000000000000",
        "fabric/cliqueId": str(clique),
    }
    smi = report(place | (changes or {}), model="gb200", on=range(4))
    context = {"now": 1e6, "uptime": 1e5} | context
    return view({"nvidia-smi": smi, **(evidence or {})}, name=f"t{number}", profile="gb200", **context)


def found(check, *trays, **params):
    """Each problem's status, code, and its node or its group's nodes."""
    problems = (result for result in judge(check, *trays, **params) if result.status.is_problem)
    return {(r.status.value, r.short_code, r.node or " ".join(r.group.nodes)) for r in problems}


@pytest.mark.parametrize("check", [domain, imex])
@pytest.mark.parametrize(
    "name", ["nvidia-smi-xml/h100-8gpu-580", "nvidia-smi-xml/b200-8gpu-580", "h200/nvidia-smi-q-x"]
)
def test_other_machines_are_skipped(check, name):
    assert statuses(judge(check, view({"nvidia-smi": capture(f"{name}.xml")}, now=1))) == {"skip"}


@pytest.mark.parametrize("check", [domain, imex])
@pytest.mark.parametrize("smi", [HUNG, "garbage", Evidence("", exit_status=127)])
def test_a_tray_whose_gpus_cannot_be_read_is_unknown(check, smi):
    assert statuses(judge(check, view({"nvidia-smi": smi}, profile="gb200", now=1))) == {"unknown"}


def test_the_real_tray_names_its_rack():
    node = view({"nvidia-smi": capture("nvidia-smi-xml/gb200-4gpu-580.xml")})
    assert only(judge(domain, node)).status == "pass"
    assert judge_node(step(domain), node).labels == {"rack": "1820000000001"}
    assert [measured(domain, node)[None][name] for name in ("slot", "tray", "clique")] == [14, 4, "2"]


def test_the_mock_tray_with_a_bad_route_fails():
    node = view({"nvidia-smi": capture("nvidia-smi-xml/mocknvml-gb200-fabric-degraded.xml")})
    assert found(domain, node) == {("fail", "unhealthy", "node")}


@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        ({"fabric/cliqueId": "7"}, ("fail", "outside-clique")),
        ({"fabric/clusterUuid": "00000009-0000-0000-0000-000000000000"}, ("fail", "outside-clique")),
        ({"fabric/clusterUuid": "00000000-0000-0000-0000-000000000000"}, ("fail", "zero-uuid")),
        ({"fabric/clusterUuid": "N/A"}, ("fail", "zero-uuid")),
        ({"fabric/state": "In Progress"}, ("fail", "not-joined")),
        ({"fabric/health": "<partition_assigned>False</partition_assigned>"}, ("fail", "unhealthy")),
        ({"fabric/health/summary": "Limited Capacity"}, ("warn", "degraded")),
        ({"fabric/cliqueId": "N/A"}, ("unknown", "no-evidence")),
    ],
)
def test_only_the_odd_tray_is_blamed(odd, expected):
    assert found(domain, tray(1, changes=odd), tray(2), tray(3), rack_trays=3) == {(*expected, "t1")}


def test_two_racks_may_have_one_clique_id():
    assert not found(domain, tray(1), tray(2), tray(3, rack=2), tray(4, rack=2), rack_trays=2)


@pytest.mark.parametrize("serials", [("N/A", "1821", "1821"), ("91", "92", "93")])
def test_trays_that_share_no_serial_are_still_one_rack(serials):
    def rack(clique):
        changes = [{"platformInfo/chassis_serial_number": serial} for serial in serials]
        return tray(1, clique=clique, changes=changes[0]), tray(2, changes=changes[1]), tray(3, changes=changes[2])

    assert found(domain, *rack(1), rack_trays=3) == set()
    assert found(domain, *rack(2), rack_trays=3) == {("fail", "outside-clique", "t1")}


def test_a_split_is_the_racks_fault_unless_it_is_declared():
    halves = [tray(1), tray(2), tray(3, clique=2), tray(4, clique=2)]
    assert found(domain, *halves) == {("fail", "split", "t1 t2 t3 t4")}
    assert not found(domain, *halves, nvlink_partitions={"a": "T[3-4]"})
    merged = found(domain, tray(1), tray(2), nvlink_partitions={"a": "t1", "b": ["t2"]})
    assert merged == {("warn", "partitions-merged", "t1 t2")}


@pytest.mark.parametrize("nodes", ["t[1-", "@rack1", 7])
def test_a_partition_that_is_no_node_set_is_refused(nodes):
    with pytest.raises((ConfigError, ValueError), match="dgx"):
        step(domain, nvlink_partitions={"a": nodes})


def test_a_rack_is_short_unless_the_run_only_left_trays_out():
    three = [tray(1), tray(2), tray(3)]
    assert found(domain, *three, rack_trays=4) == {("warn", "short-rack", "t1 t2 t3")}
    assert not found(domain, *three)
    vouching = tray(1, evidence={"imex-ctl": capture("imex-ctl/580-four-nodes-up.txt")})
    assert not found(domain, vouching, *three[1:], rack_trays=4)


def test_a_racks_problems_are_told_apart_from_run_to_run():
    def subjects(*trays, **params):
        return {result.subject for result in judge(domain, *trays, **params) if result.group}

    split = subjects(tray(1), tray(2, clique=2))
    short = subjects(tray(1), tray(2), rack_trays=3)
    merged = subjects(tray(1), tray(2), nvlink_partitions={"a": "t1"})
    assert len(split | short | merged) == 3


def test_most_trays_failing_is_the_racks_fault():
    trays = [tray(number, changes={"fabric/state": "In Progress"}) for number in (1, 2, 3)]
    assert ("fail", "rack-down", "t1 t2 t3") in found(domain, *trays)


def test_a_job_is_warned_only_if_it_spans_more_domains_than_it_needs():
    job = SchedulerJob("7", "RUNNING", ("t1", "t2", "t3"), 0)
    trays = [tray(1, job=job), tray(2, job=job), tray(3, rack=2, job=job)]
    assert found(domain, *trays) == {("warn", "job-spans-domains", "t1 t2 t3")}
    told = judge(domain, *trays, rack_trays=2)
    assert statuses(told) == {"pass"}
    assert "spans 2 NVLink domains" in told[-1].summary


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("2025-03-two-nodes-up", []),
        ("580-four-nodes-up", []),
        ("580-version-split", ["nvlink.imex/versions-differ"]),
        ("580-degraded", ["nvlink.imex/member-down"]),
    ],
)
def test_saved_imex_output(name, codes):
    done = rackvet("inspect", f"imex-ctl={capture_path(f'imex-ctl/{name}.txt')}", "--format", "json")
    assert [finding["code"] for finding in done.json["findings"]] == codes


def daemon(number, *, cell=lambda one, other: "C", peers=(1, 2, 3, 4), unit="active enabled", channel=True, ctl=None):
    """Its matrix has no mark on the local node, as in older versions."""
    state, boot = unit.split()
    setup = [f"ActiveState={state}", f"UnitFileState={boot}", f"address 10.0.0.{number}", "IMEX version is: 570.124.06"]
    setup += [*(f"peer 10.0.0.{n}" for n in peers), *["channel channel0"] * channel, "end"]
    matrix = [f"Node #{n}   - 10.0.0.{n}   - {'UNAVAILABLE' if cell(number, n) == 'N' else 'READY'}" for n in peers]
    matrix += [f"  {one}  " + " ".join(cell(one, other) for other in peers) for one in peers] + ["Domain State: UP"]
    return tray(number, evidence={"imex": "\n".join(setup), "imex-ctl": ctl or "\n".join(matrix)})


def split(these, word):
    return lambda one, other: word if (one in these) != (other in these) else "C"


@pytest.mark.parametrize(
    ("cell", "in_run", "expected"),
    [
        (split({4}, "N"), 4, ("fail", "cut-off", "t4")),
        (split({4}, "!V!"), 4, ("fail", "versions-differ", "t4")),
        (split({4}, "N"), 3, ("warn", "member-down", "t1 t2 t3")),
        (split({1}, "N"), 1, ("warn", "member-down", "t1")),
        (split({3, 4}, "!A!"), 4, ("fail", "refused", "t1 t2 t3 t4")),
        (lambda one, other: "D" if {one, other} == {1, 2} else "C", 4, ("warn", "disconnected", "t1 t2 t3 t4")),
        (lambda one, other: "C" if one == other else "N", 4, ("fail", "domain-down", "t1 t2 t3 t4")),
    ],
)
def test_trouble_in_the_matrix_is_one_finding(cell, in_run, expected):
    assert found(imex, *(daemon(number, cell=cell) for number in range(1, in_run + 1))) == {expected}


def test_peer_lists():
    pairs = [daemon(number, peers=(1, 2) if number < 3 else (3, 4)) for number in (1, 2, 3, 4)]
    assert not found(imex, *pairs)
    assert found(imex, daemon(1), daemon(2), daemon(3, peers=(3,))) == {("fail", "peers-differ", "t3")}
    assert found(imex, daemon(1), daemon(2, peers=(2, 1))) == {("fail", "peers-differ", "t1 t2")}
    assert found(imex, daemon(5)) == {("fail", "not-listed", "t5")}


@pytest.mark.parametrize(
    ("options", "mode", "expected"),
    [
        ({"unit": "inactive enabled"}, "auto", {("fail", "not-running", "t1")}),
        ({"unit": "inactive enabled"}, "per-job", set()),
        ({"unit": "inactive disabled", "channel": False}, "auto", set()),
        ({"unit": "inactive disabled"}, "always", {("fail", "not-running", "t1")}),
        ({"cell": split({4}, "N")}, "per-job", set()),
        ({"channel": False}, "always", {("fail", "no-channel", "t1")}),
        ({"channel": False}, "auto", {("warn", "no-channel", "t1")}),
        ({"channel": False}, "channels-per-job", set()),
        ({"ctl": HUNG}, "auto", {("unknown", "hung", "t1")}),
        ({"ctl": "garbage"}, "auto", {("unknown", "not-recognised", "t1")}),
    ],
)
def test_the_site_says_who_starts_imex(options, mode, expected):
    assert found(imex, daemon(1, **options), imex_mode=mode) == expected


def test_a_machine_without_imex_runs_none_of_its_tools(sim_node):
    node = collect(imex, sim_node())
    assert [node.read(probe) for probe in imex.probes[:2]] == [None, None]


def link_error(number, link, at=9e4, reason=33, more=""):
    line = f"[{at:.6f}] NVRM: Xid (PCI:0009:01:00): 149, NETIR_LINK_EVT  Fatal   XC0 i0 Link {link:02d} "
    return tray(number, evidence={"kernel-log": f"{line}(0x{reason << 20 | 0x5C6:08x} 0x00000000)\n{more}"})


def of_racks(check, *trays):
    return {problem for problem in found(check, *trays) if problem[1] == "rack-link"}


def test_one_link_failing_at_once_on_many_trays_is_the_racks_fault():
    lost = "[90001.000000] NVRM: Xid (PCI:0008:01:00): 79, GPU has fallen off the bus.\n"
    together = [link_error(number, 4, at=9e4 + number) for number in (1, 2, 3)]
    others = [link_error(4, 5), link_error(5, 4, at=100), link_error(6, 4, more=lost)]
    assert of_racks(gpu_xid, *together, *others) == {("fail", "rack-link", "t1 t2 t3")}
    assert not of_racks(gpu_xid, *together[:2], *others)


def test_one_link_down_on_many_trays_is_the_racks_fault():
    def down(number, link, rack=1):
        rows = "".join(f"\t Link {n}: {'<inactive>' if n == link else '53.125 GB/s'}\n" for n in range(18))
        status = "".join(f"GPU {gpu}: NVIDIA GB200 (UUID: GPU-{gpu})\n{rows}" for gpu in range(4))
        return tray(number, rack, evidence={"nvlink-status": status})

    trays = [down(1, 4), down(2, 4), down(3, 4), down(4, 5), down(5, 4, rack=2)]
    assert of_racks(links, *trays) == {("fail", "rack-link", "t1 t2 t3")}
    assert not of_racks(links, *(replace(one, uptime=60) for one in trays))


def test_an_xid_149_that_accuses_the_peer_condemns_no_gpu():
    results = judge(gpu_xid, view({"kernel-log": capture("kernel/dmesg-xid149-xid154-nvlink5.log")}))
    assert [result.short_code for result in results] == ["peer-fault"] * 2 + ["needs-reset"] * 2
    assert "do not replace" in results[0].advice
    assert only(judge(gpu_xid, link_error(1, 4), classes={149: "replace"})).action == "reset-gpu"
    assert only(judge(gpu_xid, link_error(1, 4, reason=4))).short_code == "needs-reset"


@pytest.mark.parametrize(
    ("fields", "wet", "missed"),
    [
        ('"DetectorState": "Critical", "State": "Disabled"', True, False),
        ('"DetectorState": "Warning", "Health": "OK"', True, False),
        ('"DetectorState": "Unavailable", "Health": "OK"', False, True),
        ('"State": "Disabled", "Health": "OK"', False, True),
        ('"State": "Absent"', False, False),
    ],
)
def test_a_leak_detector_is_wet_dry_or_missed(fields, wet, missed):
    readings = redfish_parse.parse_sensors(Evidence("", f'{{"leak_detectors": [{{"Id": "one", {fields}}}]}}'))
    assert (any(one.health != "OK" for one in readings.leak_detectors), bool(readings.sensors_missed)) == (wet, missed)


def test_ipmi_shows_a_leak_too():
    table = "TEMP | 01h | ok  |  7.1 | 21 degrees C\nLEAK_0 | 02h | lcr |  7.1 | 0.1 Volts\n"
    assert only(ipmi_parse.parse_sensors(Evidence("", table)).leak_detectors).name == "LEAK_0"
