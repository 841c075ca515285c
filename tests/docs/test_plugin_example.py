import os
import re
import subprocess
import sys

import pytest

from tests.support.commands import installed
from tests.support.required import CHECKOUT

EXAMPLE = CHECKOUT / "examples" / "plugin"
PAGE = (CHECKOUT / "docs/plugins.md").read_text()


def test_the_page_shows_the_example_as_it_is():
    source = (EXAMPLE / "src/site_checks/__init__.py").read_text().split("\n\n", 1)[1]
    assert source in PAGE
    assert (EXAMPLE / "tests/test_uptime.py").read_text() in PAGE


@pytest.mark.parametrize("block", re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[1:], ids=lambda block: "")
def test_each_example_on_the_page_passes_its_own_assertions(block, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE / "src")
    assert "assert " in block
    exec(block, names := {"__name__": "example"})
    for test in (value for name, value in names.items() if name.startswith("test_")):
        test()


@pytest.mark.slow
def test_the_example_installs_and_judges_nodes(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", EXAMPLE], check=True, capture_output=True)
    (tmp_path / "site.yml").write_text(
        "checks: [{use: site.uptime}, {id: strict, use: site.uptime, with: {max_days: 5}}]"
    )
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    audit = ("rackvet", "run", tmp_path / "site.yml", "--format", "json")
    report = installed("demo", "--nodes", 1, "--healthy", "--", *audit, env=environment).json
    assert [(r["check"], r["status"]) for r in report["results"]] == [("site.uptime", "pass"), ("strict", "warn")]
    assert installed("inspect", "site-uptime=-", input="garbage\n", env=environment).code == 3
