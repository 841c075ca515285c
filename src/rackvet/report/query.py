"""The answers of `query`: data, folded text and CSV."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone
from functools import lru_cache
from typing import Any

from ClusterShell.RangeSet import RangeSet

from rackvet.engine.query import Answer, Field, Row
from rackvet.model.duration import format_duration
from rackvet.model.nodeset import fold
from rackvet.model.parts import Reading
from rackvet.report.csv import as_csv
from rackvet.report.history import table
from rackvet.report.json_report import timestamp


@lru_cache(maxsize=1024)
def utc(seconds: float) -> str:
    return timestamp(datetime.fromtimestamp(seconds, timezone.utc))


def fields(found: Sequence[Field]) -> tuple[dict[str, Any], str]:
    rows = [(field.name, f"{field.parts:,}", _shown(field.example)) for field in found]
    text = table([("FIELD", "PARTS", "COMMONEST"), *rows]) if rows else "Nothing has been measured yet."
    return {"fields": [{"name": f.name, "parts": f.parts, "commonest": f.example} for f in found]}, text


def fields_csv(found: Sequence[Field]) -> str:
    return as_csv([("field", "parts", "commonest"), *((f.name, f.parts, f.example) for f in found)])


def data(answer: Answer) -> dict[str, Any]:
    names = answer.question.fields
    rows = [
        {
            "node": row.node or None,
            "part": row.part or None,
            **dict(zip(names, row.values, strict=True)),
            "measured": utc(row.when),
            "stale": {name: round(age) for name, age in row.stale.items()},
        }
        for row in answer.rows
    ]
    return {"fields": list(names), "rows": rows, "unmeasured": answer.unmeasured}


def csv(answer: Answer) -> str:
    rows = (
        (row.node, row.part, *row.values, utc(row.when), round(max(row.stale.values())) if row.stale else None)
        for row in answer.rows
    )
    return as_csv([("node", "part", *answer.question.fields, "measured", "stale_seconds"), *rows])


def text(answer: Answer) -> str:
    if not answer.rows:
        return "Nothing matches."
    heading = [*["SINCE"] * bool(answer.question.since), "NODES", "PARTS", *answer.question.fields, ""]
    lines = [heading, *_folded(answer)]
    if not any(row.part for row in answer.rows):
        lines = [line[: heading.index("PARTS")] + line[heading.index("PARTS") + 1 :] for line in lines]
    return table(lines)


def _folded(answer: Answer) -> Iterator[list[str]]:
    """Equal answers share a line. The commonest come first, or with --since the earliest."""
    equal: dict[tuple[Any, ...], dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in answer.rows:
        when = (utc(row.when),) if answer.question.since else ()
        equal[when, _cells(row, answer.question.fields)][row.node, row.kind].append(row.part)
    for (when, cells), by_node in sorted(equal.items(), key=lambda e: (e[0][0], -sum(map(len, e[1].values())))):
        alike = defaultdict(list)
        for place, parts in by_node.items():
            alike[f"all {len(parts)}" if len(parts) == answer.part_counts[place] > 1 else _parts(parts)].append(
                place[0]
            )
        for names, nodes in alike.items():
            yield [*when, (nodes[0] if len(nodes) == 1 else fold(filter(None, nodes))) or "-", names, *cells]


def _cells(row: Row, names: Sequence[str]) -> tuple[str, ...]:
    """The last is for the age of a value that only a condition read."""
    ages = {name: f"{format_duration(age)} old" for name, age in row.stale.items()}
    values = (
        _shown(value) + (f" ({ages[name]})" if name in ages else "")
        for name, value in zip(names, row.values, strict=True)
    )
    return *values, ", ".join(f"({name} is {age})" for name, age in ages.items() if name not in names)


def _shown(value: Reading | None) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "-" if value is None else f"{value:.12g}" if isinstance(value, float) else str(value)


def _parts(names: Iterable[str]) -> str:
    """GPU [0-2,5]"""
    numbers: dict[str, list[str]] = defaultdict(list)
    for name in names:
        found = re.fullmatch(r"(.*\D)(0|[1-9][0-9]{0,5})", name)
        numbers[found[1] if found else name] += [found[2]] if found else []
    return ", ".join(
        f"{stem}[{RangeSet(','.join(found))}]" if len(found) > 1 else stem + "".join(found)
        for stem, found in numbers.items()
    )
