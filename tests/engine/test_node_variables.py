import os

import pytest
import yaml

from rackvet.api import Fact, Label, PeerValue, check, compare_with_peers, ok
from rackvet_sim.cluster import Cluster
from tests.support.commands import rackvet
from tests.support.offline import judge_run, step_of, write

BOOK = """
vars: {want: a, derived: "{{ want }}", on_: true, version: null}
checks:
  - {id: same, run: "echo a", expect: {equals: "{{ derived }}"}, enabled: "{{ on_ }}"}
  - {id: other, run: "echo {{ want }}", expect: {equals: "{{ want }}"}}
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the runbook on two local nodes, of which n2 has the given line among its group's variables."""
    monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path / "state"))

    def start(line, *more):
        hosts = f"[all:vars]\nansible_connection=local\n[old]\nn1\n[new]\nn2\n[new:vars]\n{line}\n"
        book, inventory = write(tmp_path / "book.yml", BOOK), write(tmp_path / "hosts.ini", hosts)
        return rackvet("run", book, "-i", inventory, "--format", "json", *more)

    return start


def failures(done):
    return [(r["node"], r["check"]) for r in done.json["results"] if r["status"] != "pass"]


@pytest.mark.slow
def test_a_groups_variables_reach_only_its_nodes_in_the_run_and_in_its_replay(run):
    assert failures(run('rackvet_vars={"want": "b"}')) == [("n2", "same")]
    assert failures(rackvet("replay", "last", "--format", "json")) == [("n2", "same")]
    assert "echo b" in rackvet("explain", "last", "n2", "other").out


@pytest.mark.slow
def test_a_run_of_some_checks_is_replayed_with_a_groups_variables(run):
    assert failures(run('rackvet_vars={"want": "b"}', "--only", "same")) == [("n2", "same")]
    assert failures(rackvet("replay", "last", "--format", "json")) == [("n2", "same")]


@pytest.mark.slow
def test_var_wins_over_the_inventory_in_the_run_and_in_its_replay(run):
    assert failures(run("rackvet_vars={want: b}", "--var", "want=a")) == []
    assert failures(rackvet("replay", "last", "--format", "json")) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('rackvet_vars={"on_": False}', "n2: rackvet_vars cannot switch same on or off"),
        ('rackvet_vars={"wantt": "b"}', "did you mean 'want'?"),
        ('rackvet_vars={"version": 570.10}', "put it in quotes"),
        ("rackvet_vars=[1]", "has to be a mapping"),
        ('bmc_password=hunter2\nrackvet_vars={"want": "{{ bmc_password }}"}', "cannot hold a password"),
        ('rackvet_labels={"rack": [1]}', "rack has to be a word"),
    ],
)
def test_what_cannot_differ_by_node_is_refused(run, line, words):
    done = run(line)
    assert done.code == 2
    assert words in done.err
    assert "hunter2" not in done.err


@pytest.mark.slow
def test_a_runbook_variable_outside_rackvet_vars_is_pointed_out(run):
    done = run('want=b\nrackvet_labels={"rack": 7}')
    assert done.code == 0
    assert "sets `want` for n2" in done.err
    assert [node["labels"] for node in done.json["nodes"].values()] == [{}, {"rack": "7"}]


def test_a_fleet_check_compares_within_a_label_that_a_later_check_found():
    @check("toy.firmware", probes=[], fleet=compare_with_peers)
    def firmware(node):
        yield Fact(PeerValue("firmware", "old" if node.name[0] == "a" or node.name == "b1" else "new", within="rack"))
        yield ok("read")

    @check("toy.rack", probes=[])
    def rack(node):
        yield from (Label("rack", node.name[0]), ok("read"))

    run = judge_run([step_of(firmware), step_of(rack)], dict.fromkeys(["a1", "a2", "a3", "b1", "b2", "b3"]))
    assert [(finding.nodes, finding.lead.code) for finding in run.findings] == [(("b1",), "toy.firmware/differs")]
    assert run.labels["a1"] == {"rack": "a"}


@pytest.mark.slow
def test_a_driver_pinned_on_one_group_is_asked_of_it_alone_and_its_nodes_are_compared_apart(tmp_path, monkeypatch):
    cluster = Cluster.create(tmp_path / "cluster", 4, "dgx-h100")
    cluster.plant("dgx04", "driver-drift")  # to 570.86.15
    sims = [cluster.render(name) for name in cluster.names]
    monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for tool in ("nvidia-smi", "modinfo"):
        write(tmp_path / tool, f'#!/bin/sh\nexec "$SYSROOT/../bin/{tool}" "$@"\n')
        (tmp_path / tool).chmod(0o755)

    def problems(group, driver):
        hosts = {sim.name: {"ansible_connection": "local", "rackvet_sysroot": str(sim.sysroot)} for sim in sims}
        new = {"hosts": dict.fromkeys(group), "vars": {"rackvet_vars": {"driver": driver}}}
        inventory = write(tmp_path / "hosts.yml", yaml.safe_dump({"dgx": {"hosts": hosts}, "new": new}))
        only = ("--only", "gpu.driver", "--only", "fleet.versions")
        found = rackvet("run", "audit", "-i", inventory, *only, "--format", "json").json["results"]
        return [(r["node"], r["code"]) for r in found if r["status"] in ("fail", "warn")]

    assert problems(["dgx04"], "570.86.15") == []
    assert problems(["dgx03"], "590.44.01") == [("dgx03", "gpu.driver/not-pinned"), ("dgx04", "fleet.versions/differs")]
