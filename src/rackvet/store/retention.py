"""Deleting old runs. A run's age is the time that the runs after it have seen go by, not what the clock says now."""

import sqlite3
from itertools import pairwise

DEFAULT = 90 * 86400
_LONGEST_PAUSE = 8 * 86400  # a longer step between two runs, forwards or back, may be a wrong clock
_RAREST_HABIT = 100 * 86400  # a site that runs once a quarter


def prune(store: sqlite3.Connection, now: float, retention: float | None) -> float:
    """With None, the retention is the last that a run gave. Returns the start of the oldest run that is kept."""
    if retention:
        set_retention(store, retention)
    (seconds,) = store.execute("SELECT max(seconds) FROM retention WHERE typeof(seconds) = 'real'").fetchone()
    runs = store.execute("SELECT seq, started FROM runs WHERE typeof(started) = 'real' ORDER BY seq").fetchall()
    expired = _count_expired([*(started for _, started in runs), now], seconds or DEFAULT)
    oldest: float = min([now, *(started for _, started in runs[expired:])])
    if expired:
        last = runs[expired - 1][0]
        store.execute("DELETE FROM runs WHERE seq <= ?", [last])
        store.execute("DELETE FROM series WHERE last_run <= ?", [last])
        store.execute("DELETE FROM unfinished WHERE started >= ? AND started < ?", [runs[0][1], oldest])
    return oldest


def set_retention(store: sqlite3.Connection, seconds: float) -> None:
    store.execute("DELETE FROM retention")
    store.execute("INSERT INTO retention VALUES (?)", [seconds])


def _count_expired(starts: list[float], retention: float) -> int:
    """Of runs in the order of their storing, with the new one last. The one before it always stays."""
    steps = [later - earlier for earlier, later in pairwise(starts)]
    longest = _longest_pause(steps)
    steps = [step if abs(step) <= longest else 0 for step in steps]
    age, count = sum(steps), 0
    while count < len(steps) - 1 and age > retention:
        age -= steps[count]
        count += 1
    return count


def _longest_pause(steps: list[float]) -> float:
    """A long pause that has come three times, on a clock that never went back, is how often this site runs."""
    if len(steps) < 3 or min(steps) < -_LONGEST_PAUSE:
        return _LONGEST_PAUSE
    return min(max(_LONGEST_PAUSE, 1.5 * sorted(steps)[-3]), _RAREST_HABIT)
