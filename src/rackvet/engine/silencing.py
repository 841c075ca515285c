"""A silence from what an operator typed."""

import getpass
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from fnmatch import fnmatchcase

from rackvet.config.plugins import load_checks
from rackvet.config.settings import Settings
from rackvet.model.changes import EVERY_NODE, for_parts
from rackvet.model.errors import ConfigError, suggest
from rackvet.model.moments import parse_date, seconds_away
from rackvet.model.nodeset import fold
from rackvet.model.result import Silence
from rackvet.scheduler.reading import named_nodes
from rackvet.store.node_history import load_histories
from rackvet.store.problems import all_open_problems
from rackvet.store.runs import known_checks
from rackvet.store.waiting import caught_up


def make_silence(
    nodeset: str, check: str, until: str, reason: str, settings: Settings, warn: Callable[[str], None]
) -> Silence:
    database = caught_up()
    known = load_checks(settings.plugins).keys() | known_checks(database)
    if not any(fnmatchcase(name.lower(), check.lower()) for name in known):
        raise ConfigError(f"{check!r} matches no check, built in or in a stored run{suggest(check, known)}")
    if not reason.strip():
        raise ConfigError("--reason cannot be empty: the next person on call needs it")
    end = _end(until)
    covered = EVERY_NODE
    if nodeset.lower() != EVERY_NODE:
        nodes = named_nodes([nodeset], settings)
        if strangers := nodes - {past.node for past in load_histories(database, nodes, 0)}:
            warn(f"no stored run has {fold(strangers)}; if the name is misspelt, this silences nothing")
        covered = fold(nodes)
    with database.reading() as store:
        return for_parts(Silence(covered, check, end, reason, getpass.getuser()), all_open_problems(database, store))


def _end(until: str) -> datetime:
    with suppress(ValueError, OverflowError):
        if not until.strip().isdecimal() and (seconds := seconds_away(until, back=False)):  # 7 would be seconds
            return datetime.fromtimestamp(parse_date(until) or time.time() + seconds, timezone.utc)
    with suppress(ValueError, OverflowError):  # the rarer forms of ISO 8601
        if not until.isdecimal() and (end := datetime.fromisoformat(until)).timestamp() > time.time():
            return end.astimezone(timezone.utc)
    raise ConfigError(f"--until {until}: give a length such as 7d or 12h, or a later date: YYYY-MM-DD")
