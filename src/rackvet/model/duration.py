"""Lengths of time as people write them."""

import math
import re

_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d+(?:\.\d+)?)\s*([wdhms])\s*"


def parse_duration(value: object) -> float:
    """Seconds from `90`, `10s` or `1h30m`."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        text += "s"
    if re.fullmatch(f"(?:{_PART})+", text):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
        if math.isfinite(seconds) and seconds <= 36500 * 86400:
            return seconds
    raise ValueError(f"{value!r} is not a length of time; write it like 30s, 10m, 1h30m or 7d")


def format_duration(seconds: float) -> str:
    """Rounded to one unit: `45 s`, `12 min`, `3 h`, `9 d`."""
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.1f} s".replace(".0 ", " ") if seconds < 10 else f"{seconds:.0f} s"
