"""Measurements for the runs that were stored without any, by judging their evidence again."""

from rackvet.config.settings import Settings
from rackvet.engine.replay import replay
from rackvet.model.choices import Choices
from rackvet.model.errors import ConfigError
from rackvet.store.database import Database
from rackvet.store.measurements import write_measurements
from rackvet.store.runs import load_run


def measure_old_runs(database: Database, settings: Settings) -> int:
    """Newest first, and each in its own transaction, so it can be stopped and taken up again. Returns how many."""
    with database.reading() as store:
        runs = store.execute(
            "SELECT seq, id FROM unmeasured JOIN runs ON seq = unmeasured.run ORDER BY seq DESC"
        ).fetchall()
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
