"""A silence from what an operator typed."""

import getpass
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from fnmatch import fnmatchcase

from rackvet.config.plugins import load_checks
from rackvet.config.settings import Settings
from rackvet.model.changes import EVERY_NODE
from rackvet.model.duration import parse_duration
from rackvet.model.errors import ConfigError, suggest
from rackvet.model.nodeset import fold
from rackvet.model.result import Silence
from rackvet.scheduler.reading import named_nodes
from rackvet.store.database import Database
from rackvet.store.runs import known_checks


def make_silence(nodeset: str, check: str, until: str, reason: str, settings: Settings) -> Silence:
    known = load_checks(settings.plugins).keys() | known_checks(Database())
    if not any(fnmatchcase(name.lower(), check.lower()) for name in known):
        raise ConfigError(f"{check!r} matches no check, built in or in a stored run{suggest(check, known)}")
    if not reason.strip():
        raise ConfigError("--reason cannot be empty: the next person on call needs it")
    nodes = EVERY_NODE if nodeset.lower() == EVERY_NODE else fold(named_nodes([nodeset], settings))
    return Silence(nodes, check, _end(until), reason, getpass.getuser())


def _end(until: str) -> datetime:
    now = datetime.now(timezone.utc)
    end = None
    with suppress(ValueError):
        end = now + timedelta(seconds=parse_duration(until))
    with suppress(ValueError, OverflowError):
        end = datetime.fromisoformat(until.replace("Z", "+00:00")).astimezone(timezone.utc)
    if end is None or end <= now:
        raise ConfigError(f"--until {until}: give a length such as 7d or 12h, or a later date: YYYY-MM-DD")
    return end
