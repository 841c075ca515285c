"""The cables that a run saw, as a cabling plan for a spreadsheet."""

from rackvet.model.errors import NothingChecked
from rackvet.report.csv import as_csv
from rackvet.report.shapes import Report


def render(report: Report) -> str:
    if not report.get("wiring"):
        raise NothingChecked("this run has no whole sweep of a fabric, so there is no wiring to write")
    rows = [
        (wire["start_device"], wire["start_port"], wire["end_device"], wire["end_port"]) for wire in report["wiring"]
    ]
    return as_csv([("StartDevice", "StartPort", "EndDevice", "EndPort"), *rows])
