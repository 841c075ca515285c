"""The table of what a line of a job's output means."""

import re
from functools import cache
from importlib.resources import files
from typing import Annotated, Literal

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict

Cause = Literal[
    "node",  # a fault of the node that wrote the line
    "fabric",  # `peer` gave no answer
    "application",
    "scheduler",
    "undecided",  # where the trouble began, but not why
    "port",  # the writer's own port dropped, which a job can outlive
    "closed",  # `peer` went away
    "missing",  # `peer` is said to be lost
    "behind",  # `ranks` or `tasks` are said to lag
    "waited",  # the writer timed out in a collective
    "fallout",  # follows from something elsewhere, and names nobody
    "exit",  # a launcher saw a process end
    "vague",  # counts only if nothing else does
    "stopped",  # the job was ended; it counts only if not even the scheduler says why
    "ignore",
]


def _expression(text: str) -> str:
    try:
        if re.search(text, ""):
            raise ValueError("it matches every line")
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
    return text


class Signature(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    match: Annotated[str, AfterValidator(_expression)]
    cause: Cause
    name: str = "site"
    says: str = "the output has a line that this site knows"
    advice: str = ""
    spreads: bool = False  # its peers report it too, so only the first writer counts


@cache
def built_in() -> tuple[Signature, ...]:
    rows = yaml.safe_load(files(__package__).joinpath("signatures.yml").read_text(encoding="utf-8"))
    return tuple(Signature(**row) for row in rows)
