import pytest
import yaml

from rackvet.adopt.norms import find_norms
from rackvet_sim import demo
from tests.support.commands import rackvet

FAULTS = ["dgx02:driver-drift", "dgx03:ib-down", "dgx03:net-down", "dgx04:node-down"]


@pytest.fixture(scope="module")
def cluster():
    with demo.running(4, "dgx-h100", FAULTS) as running, pytest.MonkeyPatch.context() as patch:
        for name in ("RACKVET_CONFIG", "RACKVET_STATE_DIR", "RACKVET_BMC_PASSWORD"):
            patch.setenv(name, running.environment[name])
        yield running


@pytest.fixture(scope="module")
def written(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("init") / "a site"
    return folder, rackvet("init", folder)


def uncommented(text, first, last):
    lines = text.splitlines()
    start, end = (next(n for n, line in enumerate(lines) if mark in line) for mark in (first, last))
    return "\n".join(line.replace("# ", "", 1) if start <= n <= end else line for n, line in enumerate(lines))


@pytest.mark.slow
def test_the_odd_nodes_are_listed_and_not_made_the_norm(written):
    folder, done = written
    assert done.code == 0
    assert "dgx02: driver is 570.86.15; most have 570.124.06" in done.out
    assert "dgx03: active compute ports is 7; most have 8" in done.out
    assert "dgx04: the node does not answer" in done.out
    declared = yaml.safe_load((folder / "config.yml").read_text())["vars"]
    assert declared["network_interfaces"] == {
        "bond0": {"speed": 200, "mtu": 9000, "members": 2},
        "ibp209s0f0": {"speed": 200, "mtu": 2044},
    }
    assert [mount["path"] for mount in declared["mounts"]] == ["/home", "/scratch"]


@pytest.mark.slow
def test_the_files_audit_the_cluster_and_their_pins_work_once_uncommented(written, tmp_path):
    folder, _ = written
    pinned = tmp_path / "pinned.yml"
    pinned.write_text(uncommented((folder / "site.yml").read_text(), "use: fleet.versions", "MT_0000000834"))
    report = rackvet("--config", folder / "config.yml", "run", pinned, "--format", "json").json
    assert {(finding["nodes"], finding["check"], finding["status"]) for finding in report["findings"]} == {
        ("dgx02", "fleet.versions", "fail"),
        ("dgx03", "ib.ports", "fail"),
        ("dgx03", "net.interfaces", "fail"),
        ("dgx04", "node.reachable", "fail"),
    }


def test_no_secret_is_written(cluster, written):
    folder, done = written
    everything = done.out + "".join(path.read_text() for path in folder.iterdir())
    assert cluster.environment["RACKVET_BMC_PASSWORD"] not in everything
    assert "simulated-community" not in everything


def test_nothing_is_overwritten(cluster, tmp_path):
    (tmp_path / "site.yml").write_text("mine")
    done = rackvet("init", tmp_path)
    assert (done.code, "already has site.yml" in done.err) == (2, True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("site.yml", "mine")]


@pytest.mark.slow
def test_nothing_is_written_when_no_node_answers(cluster, tmp_path):
    done = rackvet("init", tmp_path / "site", "-w", "dgx04")
    assert (done.code, "connection refused" in done.err, list(tmp_path.iterdir())) == (3, True, [])


@pytest.mark.slow
def test_mixed_models_get_their_own_entries_and_a_told_bmc_address_stays_a_comment(cluster, tmp_path):
    hosts = {name: {"rackvet_sysroot": str(cluster.cluster.node(name).sysroot)} for name in ("dgx01", "dgx03")}
    hosts["dgx03"]["rackvet_profile"] = "dgx-h200"
    (tmp_path / "in.yml").write_text(yaml.safe_dump({"all": {"hosts": hosts}}))
    assert rackvet("init", tmp_path, "-i", tmp_path / "in.yml").code == 0

    assert "          # bmc_host: 192.0.2.1\n" in (tmp_path / "hosts.yml").read_text()
    assert "#     compute_ports: 7\n" in (tmp_path / "config.yml").read_text()
    entries = yaml.safe_load((tmp_path / "site.yml").read_text())["checks"]
    assert {entry["nodes"]: list(entry["with"]["network_interfaces"]) for entry in entries} == {
        "@dgx_h100": ["bond0", "ibp209s0f0"],
        "@dgx_h200": ["bond0"],
    }
    audit = rackvet("--config", tmp_path / "config.yml", "run", tmp_path / "site.yml", "--only", "net.*")
    assert audit.code == 0, audit


def test_a_tie_makes_no_norm():
    rows = [
        {"node": node, "profile": "p", "kind": "pinned", "check": "c", "topic": "t", "items": {"driver": version}}
        for node, version in (("n1", "1"), ("n2", "2"))
    ]
    (norm,) = find_norms(rows)
    assert norm.value is None
    assert [(odd.nodes, odd.has, odd.is_split) for odd in norm.differences] == [("n1", "1", True), ("n2", "2", True)]
