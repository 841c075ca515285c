"""Points in time as people write them: a date, or a length of time from now."""

import re
import time
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from rackvet.model.duration import parse_duration

_DATE = re.compile(
    r"(\d{4})[-/](\d\d?)[-/](\d\d?)(?:(?:t| +)(\d\d?):(\d\d)(?::(\d\d)(?:\.\d+)?)? *(z|utc|[+-]\d\d(?::?\d\d)?)?)?"
)
_DAYS_AGO = {"today": 0, "yesterday": 1, "tomorrow": -1}


def parse_date(written: str, *, end_of_day: bool = False) -> float | None:
    """Unix time, or None if this is not written like a date. It is local time unless it names a zone."""
    text = written.strip().lower()
    if text in _DAYS_AGO:
        text = str(date.fromtimestamp(time.time()) - timedelta(_DAYS_AGO[text]))  # noqa: DTZ012
    if not (found := _DATE.fullmatch(text)):
        return None
    *numbers, zone = found.groups()
    if end_of_day and numbers[3] is None:
        numbers[3:] = "23", "59", "59"
    try:
        zone = "+0000" if zone in ("z", "utc") else zone and zone.ljust(5, "0")
        tzinfo = datetime.strptime(zone, "%z").tzinfo if zone else None
        year, month, day, hour, minute, second = (int(number or 0) for number in numbers)
        return datetime(year, month, day, hour, minute, second, tzinfo=tzinfo).timestamp()
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{written!r} is not a date: {error}; write it as YEAR-MONTH-DAY") from None


def seconds_away(written: str, *, back: bool) -> float:
    """How far back, or else ahead, a date or a length of time lies."""
    if (moment := parse_date(written)) is None:
        try:
            return parse_duration(written)
        except ValueError:
            raise ValueError(
                f"{written[:80]!r} is not a length of time, like 30s, 1h30m or 7d, nor a date, like 2031-01-31 or "
                "2031-01-31T18:00"
            ) from None
    seconds = time.time() - moment if back else moment - time.time()
    if seconds <= 0:
        raise ValueError(f"{written} is in the {'future' if back else 'past'}")
    return seconds


@dataclass(frozen=True)
class LookBack:
    """To a date, or by a length from whatever the end turns out to be."""

    length: float
    date: float | None

    def seconds_before(self, end: float) -> float:
        return self.length if self.date is None else end - self.date


def past_moment(written: str, *, end_of_day: bool = False) -> float:
    """Unix time. The end of a period may be yet to come; its start may not."""
    moment = parse_date(written, end_of_day=end_of_day)
    if moment is not None and (end_of_day or moment <= time.time()):
        return moment
    return time.time() - seconds_away(written, back=True)
