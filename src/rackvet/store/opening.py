"""What a RUN on the command line names."""

from pathlib import Path

from rackvet.model.recording import Recording
from rackvet.store.bundle import open_bundle
from rackvet.store.runs import LAST, load_run
from rackvet.store.waiting import caught_up


def open_run(name: str) -> Recording:
    """As `load_run`, or the path of a bundle."""
    is_file = "/" in name or "." in name or (not name.lower().startswith("last") and Path(name).is_file())
    return open_bundle(Path(name)) if is_file and not LAST.fullmatch(name) else load_run(caught_up(), name)
