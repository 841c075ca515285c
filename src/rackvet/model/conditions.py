"""The conditions of `query --where`: a field, an operator and a value. They are parsed, and never evaluated."""

import operator
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from rackvet.model.errors import ConfigError
from rackvet.model.nodeset import natural_key
from rackvet.model.parts import Reading

_ORDERS = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_PATTERNS = ("~", "!~")
_CONDITION = re.compile(r"([\w.-]+)\s*([=!<>~]+)\s*(.*)", re.DOTALL)
_QUOTED = re.compile(r"""(["'])((?:(?!\1).)*)\1""", re.DOTALL)
_MORE = re.compile(r"""[=<>"';]|&&|\|\||\s(and|or)\s""", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_HEXADECIMAL = re.compile(r"[0-9a-f]+")
_TRUTHS = {"true": 1, "yes": 1, "false": 0, "no": 0}


@dataclass(frozen=True)
class Condition:
    field: str
    operator: str
    value: str

    def holds(self, reading: Reading | None) -> bool:
        """A value that is not known meets no condition."""
        if reading is None:
            return False
        if self.operator in _PATTERNS:
            return fnmatchcase(str(reading).lower(), self.value.lower()) == (self.operator == "~")
        if isinstance(reading, str):
            return bool(_ORDERS[self.operator](_order(reading, self.value), 0))
        return bool(_ORDERS[self.operator](reading, self._number(reading)))

    def _number(self, like: float) -> float:
        if _NUMBER.fullmatch(self.value):
            return float(self.value)
        if isinstance(like, bool) and self.value.lower() in _TRUTHS:
            return _TRUTHS[self.value.lower()]
        kind = "true or false" if isinstance(like, bool) else f"a number, such as {like}"
        raise ConfigError(f"--where: {self.field} is {kind}, and cannot be compared with {self.value[:80]!r}")


def parse_condition(written: str) -> Condition:
    def refusal(why: str) -> ConfigError:
        return ConfigError(f"--where {written[:200]!r}: {why}")

    if not (found := _CONDITION.fullmatch(written.strip())):
        raise refusal("write a field, an operator and a value, like 'gpu.remapped_rows>0', in quotes for the shell")
    field, sign, value = found.groups()
    if sign not in (*_ORDERS, *_PATTERNS):
        raise refusal(f"there is no operator {sign}; choose from = != < <= > >= ~ !~")
    if quoted := _QUOTED.fullmatch(value):
        value = quoted[2]
    elif not value:
        raise refusal(f"a value has to follow {sign}")
    elif _MORE.search(value):
        raise refusal("this is more than one comparison; give --where once for each, or put the value in quotes")
    return Condition(field.lower(), sign, value)


@lru_cache(maxsize=4096)
def _order(ours: str, theirs: str) -> int:
    """Below, at or above 0. Text compares as a version: 570.86.15 is before 570.124.06, and 12.8 is 12.8.0."""
    for left, right in zip_longest(_pieces(ours), _pieces(theirs), fillvalue="0"):
        # A VBIOS counts in hexadecimal, so 9F follows 89.
        is_hex = len(left) == len(right) and _HEXADECIMAL.fullmatch(left + right)
        keys: Any = (left, right) if is_hex else (natural_key(left), natural_key(right))
        if keys[0] != keys[1]:
            return -1 if keys[0] < keys[1] else 1
    return 0


def _pieces(version: str) -> list[str]:
    return re.split(r"[.-]", re.sub(r"^v(?=\d)", "", version.strip().lower()))
