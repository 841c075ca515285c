import json
import sys

import pytest

from rackvet.config.document import read_document
from rackvet.config.plugins import load_checks
from rackvet.config.runbook import load_runbook
from rackvet.config.settings import Settings


def plugin(name, body="yield ok(node.read(PROBE))", parameters=""):
    return f"""
from rackvet.api import Probe, check, ok
PROBE = Probe("hello", "echo hello", lambda evidence: evidence.stdout.strip())
@check("{name}", probes=[PROBE])
def judge(node{parameters}):
    {body}
"""


@pytest.fixture(autouse=True)
def forget_site_plugins():
    yield
    for name in [name for name in sys.modules if name.startswith(("rackvet_site_plugins", "vendor_checks"))]:
        del sys.modules[name]


def test_an_entry_point_and_a_folder_add_to_the_built_in_checks(write, tmp_path, monkeypatch):
    write("lib/vendor_checks.py", plugin("vendor.a"))
    write("lib/vendor-1.dist-info/METADATA", "Name: vendor\nVersion: 1")
    write("lib/vendor-1.dist-info/entry_points.txt", "[rackvet.checks]\nvendor = vendor_checks")
    monkeypatch.syspath_prepend(tmp_path / "lib")
    write("site/json.py", plugin("site.a"))  # must not hide the standard library's
    write("site/my-check.py", "from .json import judge as first\n" + plugin("site.b"))
    write("site/_draft.py", "raise SystemExit")
    assert {"node.reachable", "vendor.a", "site.a", "site.b"} <= load_checks(tmp_path / "site").keys()
    assert sys.modules["json"] is json


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("\n#\nimport no_such_module", "site/bad.py:2: the plugin bad does not load: ModuleNotFoundError"),
        ("def (", "(bad.py, line 1)"),
        ("raise SystemExit(0)", "site/bad.py:1: the plugin bad does not load"),
        (plugin("node.reachable"), "site/bad.py: there is already a check named node.reachable"),
    ],
    ids=["import", "syntax", "exit", "taken name"],
)
def test_a_plugin_that_does_not_load_is_named(write, refusal, source, words):
    assert words in refusal(load_checks, write("site/bad.py", source).parent)


def test_a_test_among_the_plugins_is_pointed_out(write, refusal):
    assert "move it out" in refusal(load_checks, write("site/test_mine.py", "import mine").parent)


def test_a_missing_folder_is_refused(tmp_path, refusal):
    assert "does not exist" in refusal(load_checks, tmp_path / "gone")


def test_a_broken_annotation_is_blamed_on_the_plugin(write, refusal):
    checks = load_checks(write("site/bad.py", plugin("site.a", parameters=", *, limit: 'Gone' = 1")).parent)
    document = read_document(write("book.yml", "checks:\n- use: site.a"))
    assert refusal(load_runbook, document, checks, Settings(), {}).startswith("book.yml:2: site.a has a bug: NameError")


@pytest.mark.slow
def test_a_check_that_raises_is_unknown_alone_and_the_working_directory_is_not_read(cli, write):
    write("site/checks/good.py", plugin("site.good"))
    write("site/checks/bad.py", plugin("site.bad", "yield 1 / 0"))
    write("site/config.yml", "plugins: checks")
    write("checks/trap.py", "raise SystemExit")
    write("plugins/trap.py", "raise SystemExit")
    write("book.yml", "checks: [{use: site.bad}, {use: site.good}]")
    done = cli("run", "book.yml", "--local", "--config", "site/config.yml", "--format", "json")
    found = {result["check"]: result["status"] for result in json.loads(done.stdout)["results"]}
    assert (done.returncode, found) == (3, {"site.bad": "unknown", "site.good": "pass"})
