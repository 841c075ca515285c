"""The report for a spreadsheet: one row for each result."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Final

from rackvet.report.json_report import plain
from rackvet.report.shapes import Report

COLUMNS: Final = ("node", "check", "status", "subject", "summary", "observed", "expected", "action", "silenced")
# Where a spreadsheet would see a formula: at the start, or after a semicolon, which some locales split cells on.
_FORMULA = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[=+@-])")


def render(report: Report) -> str:
    rows = ([report["run_id"], *(result[column] for column in COLUMNS)] for result in report["results"])
    return as_csv([("run_id", *COLUMNS), *rows])


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return str(value).lower()
    return _FORMULA.sub("'", plain(value))
