"""Reading a probe that prints `end` after its last row, which tells whole output from output that was cut short."""

import re

from rackvet.api import Blind, Evidence


def lines_before_end(evidence: Evidence, problem: str, advice: str = "") -> list[str]:
    """Without the marker it raises Blind, which says `problem`. What follows the marker is not the probe's."""
    lines = evidence.stdout.splitlines()
    while lines:
        if lines.pop() == "end":
            return lines
    raise Blind(problem, advice)


def rows_before_end(evidence: Evidence, row: str, problem: str, advice: str = "") -> list[tuple[str, ...]]:
    """The groups of each line that the pattern `row` matches whole. Other lines, such as warnings, are left out."""
    matches = map(re.compile(row).fullmatch, lines_before_end(evidence, problem, advice))
    return [match.groups("") for match in matches if match]
