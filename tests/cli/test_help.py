import os
import re
import shlex
import subprocess
import sys

import pytest
from click.shell_completion import ShellComplete

from rackvet import cli
from tests.support.commands import PROGRAM, rackvet
from tests.support.required import program


def offered(line):
    *words, typed = line.split(" ")
    return [item.value for item in ShellComplete(cli.rackvet, {}, "rackvet", "_").get_completions(words, typed)]


@pytest.mark.parametrize("name", cli.rackvet.commands)
def test_each_command_has_examples_that_parse(name):
    examples = rackvet(name, "--help").out.rpartition("\n  Example")[2].splitlines()[1:]
    assert examples
    for example in (line for line in examples if line.strip().startswith(f"rackvet {name}")):
        words = shlex.split(re.split(" [>|] ", example)[0], comments=True)
        cli.rackvet.commands[name].make_context(name, words[2:], parent=cli.rackvet.make_context("rackvet", [name]))


def test_help_loads_no_heavy_library():
    code = "import sys, rackvet.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"paramiko", "pydantic", "yaml", "jinja2", "httpx", "rich", "sqlite3"}.isdisjoint(loaded)


def test_completion_of_commands_runbooks_and_checks():
    assert offered("imp") == ["import-nhc"]
    assert offered("run au") == ["audit"]
    assert offered("checks gpu.x") == offered("run audit --only gpu.x") == ["gpu.xid"]


def test_completion_in_bash():
    script = """eval "$(_RACKVET_COMPLETE=bash_source rackvet)"
        COMP_WORDS=(rackvet run au) COMP_CWORD=2; _rackvet_completion rackvet; echo "${COMPREPLY[@]}" """
    environment = {**os.environ, "PATH": f"{os.path.dirname(PROGRAM)}:{os.environ['PATH']}"}  # noqa: PTH120
    done = subprocess.run([program("bash"), "-c", script], capture_output=True, text=True, env=environment, check=False)
    assert done.stdout == "audit\n", done.stderr


def test_the_list_of_commands_cuts_no_sentence_short():
    listed = rackvet("--help").out.partition("Commands:")[2]
    assert "triage" in listed
    assert "..." not in listed
