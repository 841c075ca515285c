"""The manual says what the product does."""

import re

import pytest

from rackvet import api, cli
from rackvet.config.settings import Settings
from tests.support.commands import installed
from tests.support.required import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def page(name):
    return (CHECKOUT / "docs" / name).read_text()


def typed_on(path):
    blocks = re.findall(r"```console\n(.*?)```", path.read_text(), re.DOTALL)
    return [line[2:] for block in blocks for line in block.splitlines() if line.startswith("$ ")]


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", [path for path in PAGES if typed_on(path)], ids=lambda path: path.name)
def test_the_commands_of_a_page_run_in_the_demo(path, tmp_path):
    """An unfit node or a blind check is a fair outcome. Bad usage, a crash or a missing program is not."""
    script = "".join(f"{line}\ncase $? in 0 | 1 | 3) ;; *) exit 99 ;; esac\n" for line in typed_on(path))
    nodes = max([4, *map(int, re.findall(r"dgx(?:\[\d+-)?(\d\d)", script))])
    done = installed("demo", "--nodes", nodes, "--", "sh", "-c", script, cwd=tmp_path)
    assert (done.code, "Traceback" in done.err) == (0, False), done.err


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", path.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", text):
        name, _, anchor = target.partition("#")
        linked = path.parent / name if name else path
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), target


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [path.name for path in PAGES[1:] if f"(docs/{path.name})" not in readme] == []


@pytest.mark.parametrize(
    ("names", "text"),
    [
        pytest.param(Settings.model_fields, lambda: page("settings.md"), id="settings"),
        pytest.param(api.__all__, lambda: page("plugins.md"), id="api"),
        pytest.param(cli.rackvet.commands, PAGES[0].read_text, id="commands"),
    ],
)
def test_all_that_is_public_is_described(names, text):
    assert set(names) - set(re.findall(r"\w[\w.-]*\w", text())) == set()
