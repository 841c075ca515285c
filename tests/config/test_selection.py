from pathlib import Path

import pytest

from rackvet.config import selection
from rackvet.config.inventory import Inventory
from rackvet.config.selection import Selection, select_nodes
from rackvet.config.settings import Settings

HOSTS = {"dgx10": {"ansible_user": "own"}, "dgx2": {}, "login": {}}
PATH = Path("hosts.ini")


@pytest.fixture(autouse=True)
def inventory(monkeypatch):
    groups = {"all": list(HOSTS), "gpu": ["dgx10", "dgx2"]}
    monkeypatch.setattr(selection, "read_inventory", lambda path: Inventory(HOSTS, groups))


@pytest.mark.parametrize(
    ("chosen", "names"),
    [
        (Selection(PATH), "dgx2 dgx10 login"),
        (Selection(PATH, ("@gpu", "login"), ("dgx2",)), "dgx10 login"),
        (Selection(None, ("n[9-11]",), ("n10",)), "n9 n11"),
    ],
)
def test_nodes_come_in_natural_order(chosen, names):
    assert [node.name for node in select_nodes(chosen, Settings())[1]] == names.split()


def test_the_inventory_wins_over_the_site_s_host_vars():
    _, nodes = select_nodes(Selection(include=("@gpu",)), Settings(inventory=PATH, host_vars={"ansible_user": "site"}))
    assert [node.user for node in nodes] == ["site", "own"]


@pytest.mark.parametrize(
    ("chosen", "words"),
    [
        (Selection(), "no nodes were named"),
        (Selection(PATH, ("@gpu",), ("dgx*",)), "has no node"),
        (Selection(PATH, ("gpu",)), "did you mean '@gpu'?"),
        (Selection(PATH, (), ("dgx02",)), "did you mean 'dgx2'?"),
        (Selection(None, ("",)), "has no node"),
        (Selection(None, ("a",), local=True), "--local"),
    ],
)
def test_a_selection_that_misses_is_refused(refusal, chosen, words):
    assert words in refusal(select_nodes, chosen, Settings())
