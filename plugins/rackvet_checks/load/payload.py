"""Sending the built-in GPU test, which is in _payload/, to a node: by itself, or in place of a tool."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Final, Literal, TypeVar

from pydantic import Field

from rackvet.api import Evidence, Payload, Probe

T = TypeVar("T")
Engine = Literal["tool", "auto", "built-in"]  # auto: the tool where it is installed
Library = Annotated[str, Field(min_length=1)]  # a name that the node's loader finds, or a path

BUILT_IN: Final = "built-in"
LIBNCCL = "libnccl.so.2"
HOW_TO_GET_NCCL = "install NCCL, or give the path of libnccl.so.2"
_MARK = "with the built-in test"
_FOLDER = Path(__file__).with_name("_payload")
FILES = tuple(Payload(path.name, path) for path in sorted(_FOLDER.iterdir()) if path.suffix in (".py", ".ptx"))
PYTHON = 'python3 -BS "$RACKVET_FILES"/main.py'


def payload_command(*arguments: str) -> str:
    return f"echo {_MARK}\n{PYTHON} {shlex.join(arguments)}"


def by_payload(evidence: Evidence) -> bool:
    return evidence.stdout.startswith(_MARK)


def for_engine(probe: Probe[T], engine: Engine) -> Probe[T]:
    """With the files and the programs that it then needs."""
    if engine == "tool":
        return probe
    return replace(probe, files=FILES, tools=("python3",) if engine == BUILT_IN else (*probe.tools, "python3"))


def either(engine: Engine, tools: tuple[str, ...], with_tool: str, with_payload: str) -> str:
    """A probe's command. With neither the tool nor Python, it is the tool that is reported missing."""
    if engine != "auto":
        return with_payload if engine == BUILT_IN else with_tool
    absent = "".join(f"! command -v {shlex.quote(tool)} >/dev/null && " for tool in tools)
    return f"if {absent}command -v python3 >/dev/null; then\n{with_payload}\nexit\nfi\n{with_tool}"
