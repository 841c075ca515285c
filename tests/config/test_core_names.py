"""The core knows no check, runbook or NVIDIA tool by name, but for the defaults and old names that are listed here."""

import ast
import re
from pathlib import Path

import pytest

import rackvet
from rackvet.config.plugins import load_checks
from rackvet.config.shipped import shipped_runbooks

CORE = Path(rackvet.__file__).parent
TOOLS = re.compile(r"nvidia-|dcgm|nccl|ibstat|ibnetdiscover|mlxlink|ipmitool|\bxid\b", re.IGNORECASE)
ALLOWED = {
    "audit": "the default runbook",
    "triage": "the default of `triage` and `inspect`, and the name of runs that were stored without `shows`",
    "preflight": "the default of `gate`, and likewise",
    "fabric": "also a cause of a job's ending",
    "node.reachable": "of results that were stored without a code",
}


def texts(path):
    """Without the docstrings, whose examples are the commands' help."""
    tree = ast.parse(path.read_text())
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings)
    return [node.value for node in constants if isinstance(node.value, str)]


@pytest.mark.slow
def test_the_core_names_no_check_runbook_or_tool():
    names = {*load_checks(None), *shipped_runbooks()} - ALLOWED.keys()
    found = [(path.name, text) for path in CORE.rglob("*.py") for text in texts(path)]
    assert len(found) > 1000
    assert [(file, text) for file, text in found if text in names or TOOLS.search(text)] == []
