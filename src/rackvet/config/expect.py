"""What a runbook's `expect` can say about a command's output."""

import re
from itertools import pairwise
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from rackvet.config.document import Strict


def _as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_pattern(value: Any) -> Any:
    if not isinstance(text := _as_text(value), str):
        raise ValueError("it has to be one regular expression, in quotes")
    try:
        return re.compile(text, re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float)]
Texts = Annotated[list[Text], BeforeValidator(_as_list, json_schema_input_type=Text | list[Text])]
ExitStatus = Annotated[int, Field(ge=0, le=255)]


class Range(Strict):
    min: float | None = None
    warn_min: float | None = None
    warn_max: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _can_pass_and_fail(self) -> "Range":
        limits = [(name, limit) for name, limit in self if limit is not None]
        if not limits:
            raise ValueError("give min, max, warn_min or warn_max")
        for (lower, low), (upper, high) in pairwise(limits):
            if low > high:
                raise ValueError(f"{lower} is above {upper}")
        return self


def _as_version(value: Any) -> str:
    if not (isinstance(text := _as_text(value), str) and re.fullmatch(r"\d{1,30}(\.\d{1,30})*", text)):
        raise ValueError('a version is numbers with dots between them, such as "2.15.4"')
    return text


def _numbers(version: str) -> list[int]:
    return [int(number) for number in version.split(".")]


class VersionRange(Strict):
    min: Annotated[str, BeforeValidator(_as_version)] | None = None
    max: Annotated[str, BeforeValidator(_as_version)] | None = None

    @model_validator(mode="after")
    def _can_pass_and_fail(self) -> "VersionRange":
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min and self.is_over(self.min):
            raise ValueError("min is above max")
        return self

    def is_under(self, version: str) -> bool:
        """2.15 is as new as 2.15.0."""
        least = _numbers(self.min or "0")
        return _numbers(version) + [0] * len(least) < least

    def is_over(self, version: str) -> bool:
        """A `max` of 2.15 allows every 2.15.x."""
        return bool(self.max) and _numbers(version)[: len(most := _numbers(str(self.max)))] > most


class Within(Strict):
    within: Annotated[str, Field(min_length=1)]  # a label


def _as_comparison(value: Any) -> Any:
    """A word that is no yes or no names a label."""
    is_label = isinstance(value, str) and value.lower() not in ("true", "false", "yes", "no", "on", "off", "0", "1")
    return {"within": value} if is_label else value


class Expect(Strict):
    exit: Annotated[list[ExitStatus], BeforeValidator(_as_list, json_schema_input_type=int | list[int])] | None = None
    equals: Text | None = None
    contains: Texts = Field(default_factory=list)
    absent: Texts = Field(default_factory=list)
    matches: Annotated[re.Pattern[str], BeforeValidator(_as_pattern)] | None = None
    number: Range | None = None
    version: VersionRange | None = None
    same_across_nodes: Annotated[
        bool | Within, BeforeValidator(_as_comparison, json_schema_input_type=bool | str | Within)
    ] = False

    @field_validator("exit", "equals", "contains", "absent", "matches", "number", "version", mode="before")
    @classmethod
    def _says_something(cls, value: Any, info: ValidationInfo) -> Any:
        empty = (None,) if info.field_name == "equals" else (None, "")
        if value == [] or any(item in empty for item in _as_list(value)):
            raise ValueError('it is empty, so it would judge nothing; to expect no output, write `equals: ""`')
        return value

    @property
    def judges_output(self) -> bool:
        return bool(self.same_across_nodes or self.model_fields_set - {"exit", "same_across_nodes"})
