"""The report for a spreadsheet: one row for each result."""

import csv
import io
import re
from typing import Final

from rackvet.report.json_report import plain
from rackvet.report.shapes import Report

COLUMNS: Final = ("node", "check", "status", "subject", "summary", "observed", "expected", "action", "silenced")
# Where a spreadsheet would see a formula: at the start, or after a semicolon, which some locales split cells on.
_FORMULA = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[=+@-])")


def render(report: Report) -> str:
    text = io.StringIO()
    rows = csv.writer(text)
    rows.writerow(("run_id", *COLUMNS))
    rows.writerows([report["run_id"], *(_cell(result[column]) for column in COLUMNS)] for result in report["results"])
    return text.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return str(value).lower()
    return _FORMULA.sub("'", plain(value))
