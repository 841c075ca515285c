import pytest

from rackvet.config.inventory import Inventory
from rackvet.config.settings import Settings
from rackvet.engine.plan import make_plan
from rackvet.model.choices import Choices
from rackvet.model.node import Node

BOOK = """
checks:
  - use: toy.login
  - use: toy.driver
  - {use: toy.mounts, needs: toy.driver, timeout: 3}
  - {id: last, run: ls, needs: toy.mounts}
"""
INVENTORY = Inventory({"dgx1": {}, "login1": {}}, {"all": ["dgx1", "login1"], "login": ["login1"], "spare": []})
NODES = (Node("dgx1"), Node("login1", profile="GB200"))


@pytest.fixture
def plan(load):
    def make(text=BOOK, settings=None, **choices):
        return make_plan(load(text), NODES, INVENTORY, Choices(**choices), settings or Settings())

    return make


@pytest.mark.parametrize(
    ("choices", "ids"),
    [
        ({"only": ("last",)}, "toy.login toy.driver toy.mounts last"),
        ({"only": ("TOY.D*",)}, "toy.login toy.driver"),
        ({"only": ("last",), "skip": ("toy.mounts",)}, "toy.login last"),
        ({"skip": ("toy.*",)}, "last"),
    ],
)
def test_only_keeps_needs_and_the_login_and_skip_wins(plan, choices, ids):
    steps = plan(**choices).steps
    assert [step.id for step in steps] == ids.split()
    assert {need for step in steps for need in step.needs} <= set(ids.split())


@pytest.mark.parametrize(
    ("choices", "words"),
    [
        ({"only": ("toy.drivr",)}, "did you mean 'toy.driver'?"),
        ({"skip": ("gpu.*",)}, "--skip 'gpu.*' matches no check"),
        ({"skip": ("*",)}, "leave no check"),
        ({"profile": "dgx-h10"}, "--profile: unknown profile 'dgx-h10'; did you mean 'dgx-h100'?"),
    ],
)
def test_a_choice_that_matches_nothing_is_refused(plan, refusal, choices, words):
    assert words in refusal(plan, **choices)


def test_a_shared_probe_takes_the_changed_timeout(plan):
    assert [step.probes[0].timeout for step in plan().steps[1:3]] == [3, 3]


def test_the_profile_comes_from_the_flag_then_the_host_then_the_settings(plan):
    site = Settings(profile="dgx-a100")
    assert [node.profile for node in plan().nodes] == [None, "gb200"]
    assert [node.profile for node in plan(settings=site).nodes] == ["dgx-a100", "gb200"]
    assert [node.profile for node in plan(settings=site, profile="generic").nodes] == ["generic", "generic"]


@pytest.mark.parametrize(("nodes", "names"), [("@login", ["login1"]), ("dgx[1-9]", ["dgx1"]), ("@spare", [])])
def test_nodes_narrows_a_check(plan, nodes, names):
    made = plan(f"checks: [{{use: toy.driver, nodes: '{nodes}'}}]")
    assert [node.name for node in NODES if made.applies(made.steps[0], node)] == names


@pytest.mark.parametrize(("nodes", "meant"), [("@logn", "login"), ("logn1", "login1")])
def test_nodes_that_the_inventory_lacks_are_refused(plan, refusal, nodes, meant):
    message = refusal(plan, f"checks:\n- use: toy.driver\n  nodes: '{nodes}'")
    assert message.startswith("book.yml:3: ")
    assert message.endswith(f"did you mean {meant!r}?")


@pytest.mark.slow
def test_a_dry_run_prints_the_commands_and_runs_none(cli, write, tmp_path):
    write("book.yml", f"checks: [{{id: a, run: touch {tmp_path}/ran}}]")
    done = cli("run", "book.yml", "--local", "--dry-run")
    assert (done.returncode, (tmp_path / "ran").exists()) == (0, False)
    assert f"touch {tmp_path}/ran" in done.stdout
