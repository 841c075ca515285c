"""Prints docs/checks.md; `make docs` runs it."""

from rackvet.config.plugins import load_checks
from rackvet.report.catalogue import manual


def checks_page():
    return manual(load_checks(None)) + "\n"


if __name__ == "__main__":
    print(checks_page(), end="")
