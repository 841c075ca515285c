import time
from dataclasses import replace
from datetime import datetime, timezone
from unittest.mock import Mock

import pytest

from rackvet.engine import plan
from rackvet.model.moments import parse_date, past_moment, seconds_away
from tests.support.commands import rackvet

NOON = datetime(2026, 3, 2, 12, tzinfo=timezone.utc).timestamp()


@pytest.fixture(autouse=True)
def _noon_in_utc_plus_2(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: NOON)
        patch.setenv("TZ", "EET-2")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("written", "hours_ago"),
    [
        ("2026-03-02", 14),
        (" 2026/3/2 ", 14),
        ("Today", 14),
        ("yesterday", 38),
        ("2026-03-02 9:00", 5),
        ("2026-03-02T09:00:00Z", 3),
        ("2026-03-02 09:00:00.5 UTC", 3),
        ("2026-03-02T09:00-01", 2),
        ("2026-03-02T09:30+05:30", 8),
        ("1d2h", 26),
    ],
)
def test_a_date_is_local_unless_it_names_a_zone(written, hours_ago):
    assert seconds_away(written, back=True) == NOON - past_moment(written) == hours_ago * 3600


def test_tomorrow_begins_at_the_next_local_midnight():
    assert seconds_away("tomorrow", back=False) == 10 * 3600


def test_a_day_that_ends_a_period_counts_whole():
    assert parse_date("2026-03-02", end_of_day=True) == NOON + 10 * 3600 - 1


@pytest.mark.parametrize(
    ("written", "back", "message"),
    [
        ("2026-03-03", True, "in the future"),
        ("2026-03-01", False, "in the past"),
        ("2026-31-01", True, "YEAR-MONTH-DAY"),
        ("0000-01-01", True, "not a date"),
        ("01/02/2026", True, "nor a date, like"),
    ],
)
def test_what_cannot_be_meant_is_refused(written, back, message):
    with pytest.raises(ValueError, match=message):
        seconds_away(written, back=back)


@pytest.mark.parametrize(("since", "seconds"), [("2026-03-02T09:00Z", 3600), ("3h", 3 * 3600)])
def test_triage_reads_an_ended_jobs_logs_from_the_date_or_back_from_its_end(monkeypatch, since, seconds):
    plans, prepare = [], plan.prepare

    def of_an_ended_job(runbook, selection, choices, settings):
        plans.append(prepare(runbook, selection, choices, settings))
        return replace(plans[-1], job=Mock(ended=NOON - 7200))

    monkeypatch.setattr(plan, "prepare", of_an_ended_job)
    monkeypatch.setattr("rackvet.scheduler.reading.requeue_notices", lambda job: [])
    assert rackvet("triage", "--local", "--since", since, "--dry-run").code == 0
    assert [step.params["since"] for step in plans[-1].steps if step.id == "triage.timeline"] == [seconds]
