import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from rackvet.config.shipped import shipped_runbooks
from rackvet_sim import demo
from tests.support.commands import rackvet
from tests.support.required import CHECKOUT


@pytest.fixture(scope="module")
def schemas():
    printed = {name: rackvet("schema", name).json for name in ("runbook", "settings", "report")}
    for schema in printed.values():
        Draft202012Validator.check_schema(schema)
    return printed


def complaints(schema, data):
    return [error.message[:200] for error in Draft202012Validator(schema).iter_errors(data)]


def closed(schema):
    """The same schema, refusing the keys that it does not describe."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return {"additionalProperties": False, **inner} if "properties" in inner else inner


@pytest.mark.slow
def test_shipped_and_documented_runbooks_are_valid(schemas):
    # The schema knows only the checks that are installed, which the example plugin's are not.
    pages = "".join(page.read_text() for page in (CHECKOUT / "docs").glob("*.md") if page.name != "plugins.md")
    documented = [block for block in re.findall(r"```yaml\n(.*?)```", pages, re.DOTALL) if "\nchecks:" in block]
    assert documented
    for text in (*documented, *(path.read_text() for path in shipped_runbooks().values())):
        assert complaints(schemas["runbook"], yaml.safe_load(text)) == [], text


@pytest.mark.parametrize(
    "entry",
    [
        "{use: gpu.cuont}",
        "{use: gpu.driver, with: {minimum: '570'}}",
        "{use: dcgm.diag, with: {level: high}}",
        "{id: a, run: b, expect: {numbr: {max: 1}}}",
        "{use: gpu.count, severity: fatal}",
    ],
)
def test_a_mistake_in_a_runbook_is_invalid(schemas, entry):
    assert complaints(schemas["runbook"], {"checks": [yaml.safe_load(entry)]})


def test_settings(schemas):
    written = {"inventory": "hosts.ini", "retention": "30d", "timeouts": {"nvidia-smi": "8s"}, "vars": None}
    assert complaints(schemas["settings"], written) == []
    assert complaints(schemas["settings"], {"inventroy": "hosts.ini"})
    assert complaints(schemas["settings"], {"fanout": 0})


@pytest.mark.slow
def test_the_report_schema_describes_every_key_of_a_real_report(schemas, monkeypatch):
    with demo.running(2, "dgx-h100", ["dgx01:xid-79", "dgx02:node-down"]) as running:
        for name in ("RACKVET_CONFIG", "RACKVET_STATE_DIR"):
            monkeypatch.setenv(name, running.environment[name])
        assert rackvet("silence", "dgx02", "node.*", "--until", "1d", "--reason", "moved").code == 0
        report = rackvet("run", "audit", "--only", "gpu.*", "--only", "bmc.reachable", "--format", "json").json
    assert any(finding["symptoms"] for finding in report["findings"])
    assert complaints(closed(schemas["report"]), report) == []
    assert complaints(schemas["report"], {**report, "verdict": "fine"})
