"""For a check that goes on after one part, or one node, has left it blind."""

from typing import Any

from rackvet.api import Blind, Evidence, Result, unknown


def as_unknown(blind: Blind, **details: Any) -> Result:
    return unknown(str(blind), code=blind.code, advice=blind.advice, **details)


def last_words(evidence: Evidence, otherwise: str) -> str:
    """A tool's last complaint, short enough for a summary."""
    return (evidence.stderr.strip() or otherwise).splitlines()[-1][:160]
