"""The manual says what the product does."""

import itertools
import re
import shlex
import subprocess
from pathlib import Path
from typing import get_type_hints

import pytest
import yaml
from pydantic import TypeAdapter

from rackvet import api, cli
from rackvet.adopt.schemas import schema_of
from rackvet.config.settings import Settings
from rackvet.report.shapes import Report, Sections
from rackvet_sim import demo
from tests.support.commands import PROGRAM, rackvet
from tests.support.required import CHECKOUT
from tests.support.slurm import running_slurm

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
NO_NODES = re.compile(r"rackvet (demo --(?!plant|mend)|inspect|lint|schema|triage --log)|# exits 2")
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.DOTALL | re.MULTILINE)


def page(name):
    return (CHECKOUT / "docs" / name).read_text()


def blocks(path, *languages):
    return [text for _, language, text in FENCE.findall(path.read_text()) if language in languages]


def session(path):
    """Each command of the page's console blocks, with the output that is shown under it."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(path, "console")), re.MULTILINE)


def plain(text):
    """Without what differs between two runs: ids, times, numbers, and where lines are wrapped."""
    return " ".join(re.sub(r"\d{8}-\d{6}-\w{4}|T[\d:]{8}Z|(?<![a-zA-Z_\d])\d+(\.\d+)*", "0", text).split())


def left_out(shown, printed):
    """The first piece that was not printed in its turn. Pieces are divided by `...`."""
    rest = plain(printed)
    for piece in filter(None, map(plain, shown.split("..."))):
        _, found, rest = rest.partition(piece)
        if not found:
            return piece
    return None


def rackvet_commands(text):
    """The arguments of each call of rackvet in these shell lines, also behind a pipe or the demo's `--`."""
    for line in re.findall(r"(?:^|[|$] |-- )\s*(?=rackvet (.*))", text, re.MULTILINE):
        words = shlex.split(line, comments=True)
        yield list(itertools.takewhile(lambda word: word not in ("|", "||", ">", "--"), words))


def parse(arguments):
    name, *rest = arguments
    command = cli.rackvet.commands[name]
    command.make_context(name, rest)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize("path", [path for path in PAGES if session(path)], ids=lambda path: path.name)
def test_the_commands_of_a_page_print_what_it_shows(path, tmp_path):
    """An unfit node or a blind check is a fair outcome. Bad usage, a crash or a missing program is not."""
    for text in blocks(path, "yaml", "text"):
        if named := re.match(r"# ([\w.-]+\.\w+)\n", text):
            (tmp_path / named[1]).write_text(text)
    steps = session(path)
    script = f"PATH={shlex.quote(str(Path(PROGRAM).parent))}:$PATH\n"
    for n, (command, _) in enumerate(steps):
        fair = "2" if command.endswith("# exits 2") else "0 | 1 | 3"
        script += f"{{ {command}\n}} >{n}.out 2>&1\ncase $? in {fair}) ;; *) cat {n}.out >&2; exit 99 ;; esac\n"
    has_own_cluster_or_needs_none = all(NO_NODES.search(command) for command, _ in steps)
    in_demo = [] if has_own_cluster_or_needs_none else [PROGRAM, "demo", "--healthy", "--nodes", "4", "--"]
    done = subprocess.run(
        [*in_demo, "sh", "-c", script], cwd=tmp_path, input="", capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    for n, (command, shown) in enumerate(steps):
        printed = (tmp_path / f"{n}.out").read_text()
        assert "Traceback" not in printed
        assert left_out(shown, printed) is None, f"$ {command}\n{printed}"


@pytest.mark.slow
def test_the_schedulers_page_opens_with_what_a_real_slurm_gives(monkeypatch):
    path = CHECKOUT / "docs" / "schedulers.md"
    with running_slurm(2) as lab, lab.in_use(), demo.running(2, "dgx-h100", ["dgx02:gpu-missing"]) as running:
        settings = Path(running.environment["RACKVET_CONFIG"])
        settings.write_text(yaml.safe_dump(yaml.safe_load(settings.read_text()) | {"scheduler": None}))
        for name in ("RACKVET_CONFIG", "RACKVET_STATE_DIR"):
            monkeypatch.setenv(name, running.environment[name])
        job = lab.start_job("dgx[01-02]")
        lab.drain("dgx01", "bad fan")
        done = rackvet(*next(rackvet_commands(blocks(path, "sh")[0].replace("4711", job))))
    assert left_out(blocks(path, "text")[0], done.out) is None, done.out + done.err


@pytest.mark.parametrize(
    ("shown", "missing"), [("a 1\n...\nc", None), ("c\n...\na", "a"), ("a 1\nc", "a 0 c"), ("dgx02", "dgx02")]
)
def test_shown_output_has_to_be_printed_in_its_order(shown, missing):
    assert left_out(shown, "a 2.5\nb\nc dgx01") == missing


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_other_commands_of_a_page_are_good_usage(path):
    """They need a scheduler, a real node or the reader's own files."""
    for arguments in rackvet_commands("".join(blocks(path, "sh"))):
        parse(arguments)
    for name, rest in re.findall(r"`rackvet ([a-z][a-z-]*)\b(?!:)([^`]*)`", FENCE.sub("", path.read_text())):
        known = {flag for parameter in cli.rackvet.commands[name].params for flag in parameter.opts}
        assert set(re.findall(r"(?<= )--?[a-z][\w-]*", rest.partition(" -- ")[0])) <= known, name + rest


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", path.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", text):
        name, _, anchor = target.partition("#")
        linked = path.parent / name if name else path
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), target


def test_each_list_of_the_json_report_is_in_the_schema_and_its_keys_in_the_manual():
    assert set(get_type_hints(Report)) - set(schema_of("report", None)["properties"]) == set()
    described = set(re.findall(r"`(\w+)`", "".join(map(page, ("reports.md", "triage.md", "job-logs.md")))))
    schema = TypeAdapter(Sections).json_schema()
    keys = {key for shape in (schema, *schema["$defs"].values()) for key in shape["properties"]}
    assert keys - described == set()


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
