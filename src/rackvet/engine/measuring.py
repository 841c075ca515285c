"""Measurements for the runs that were stored without any, by judging their evidence again."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rackvet.model.choices import Choices
from rackvet.model.errors import ConfigError
from rackvet.store.database import Database
from rackvet.store.measurements import unmeasured_runs, write_measurements
from rackvet.store.runs import Moment, load_run

if TYPE_CHECKING:  # a question that needs no old run does not wait for the engine to load
    from rackvet.config.settings import Settings


def measure_for_question(
    database: Database, settings: Callable[[], "Settings"], since: Moment | None, at: Moment
) -> None:
    """Only the old runs that the answer depends on."""
    if runs := unmeasured_runs(database, (since or at).run, at.run):
        database.warn(f"reading the measurements out of {len(runs)} of an older rackvet's runs; this is done once")
        _measure(database, settings(), runs)


def measure_old_runs(database: Database, settings: "Settings") -> int:
    return _measure(database, settings, unmeasured_runs(database))


def _measure(database: Database, settings: "Settings", runs: Sequence[tuple[int, str]]) -> int:
    """Each in its own transaction, so it can be stopped and taken up again. Returns how many."""
    from rackvet.engine.replay import replay

    count = 0
    for seq, run_id in runs:
        try:
            measures = replay(load_run(database, str(run_id)), None, Choices(), settings).run.measurements
            with database.writing() as store:
                write_measurements(store, seq, measures)
            count += 1
        except ConfigError as error:
            database.warn(f"run {run_id} was not measured: {error}")
    return count
