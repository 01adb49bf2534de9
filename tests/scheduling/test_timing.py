from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.core.checks import run_checks
from hypothesis import given
from hypothesis import strategies as st

from django_jobs import batch, chain, schedule
from django_jobs.features.schedules.timing import Cron, as_slot
from tests.sample.jobs.scheduled import tick

NEW_YORK = ZoneInfo("America/New_York")
SPRING, AUTUMN = datetime(2027, 3, 14, tzinfo=NEW_YORK), datetime(2027, 11, 7, tzinfo=NEW_YORK)
SECOND = timedelta(seconds=1)


def stepping_through(day, cron):
    """Asks afresh each minute, as a worker that had just started would."""
    timing = Cron(cron, NEW_YORK)
    minutes = range(as_slot(day) - 1000, as_slot(day + timedelta(days=1)) - 1000, 60_000)
    slots = [slot for start in minutes for slot in timing.between(start, start + 60_000)]
    return [f"{datetime.fromtimestamp(slot / 1000, NEW_YORK):%H:%M %Z}" for slot in slots]


@pytest.mark.parametrize(
    ("cron", "in_spring", "in_autumn"),
    [
        ("30 1 * * *", "01:30 EST", "01:30 EDT"),
        ("30 2 * * *", "03:00 EDT", "02:30 EST"),
        ("0 12 * * *", "12:00 EDT", "12:00 EST"),
    ],
)
def test_a_fixed_time_comes_once_when_the_clocks_change(cron, in_spring, in_autumn):
    assert (stepping_through(SPRING, cron), stepping_through(AUTUMN, cron)) == ([in_spring], [in_autumn])


def test_an_hourly_job_follows_real_time():
    for day, hours in ((SPRING, 23), (AUTUMN, 25)):
        assert Counter(Counter(stepping_through(day, "@hourly")).values()) == {1: hours}


def test_times_that_fall_in_one_gap_make_one_slot():
    gapped = schedule(tick, "0,30 2,3 * * *", tz=NEW_YORK)
    assert [f"{slot:%H:%M}" for slot in gapped.slots_between(SPRING, SPRING + timedelta(days=1))] == ["07:00", "07:30"]


def test_an_interval_does_not_depend_on_when_it_is_asked():
    quarterly, noon = schedule(tick, every=timedelta(minutes=15)), datetime(2027, 1, 1, 12, tzinfo=UTC)
    for start in (noon, noon + 7 * SECOND):
        assert quarterly.slots_between(start, noon + 1800 * SECOND) == [noon + 900 * SECOND, noon + 1800 * SECOND]


def test_naive_times_are_read_in_the_projects_zone(settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Shanghai"
    slots = schedule(tick, "0 9 * * *").slots_between(datetime(2027, 1, 1, 8), datetime(2027, 1, 1, 10))
    assert slots == [datetime(2027, 1, 1, 1, tzinfo=UTC)]


@given(st.sampled_from(["30 1 * * *", "30 2 * * *", "*/20 * * * *"]), st.integers(-9, 9), st.integers(0, 10**8))
def test_the_latest_slot_is_the_last_of_them_all(cron, hours, span):
    timing = Cron(cron, NEW_YORK)
    for day in (SPRING, AUTUMN):
        end = as_slot(day) + hours * 1_234_567
        assert timing.latest(end - span, end) == max(timing.between(end - span, end), default=None)


@pytest.mark.parametrize(
    ("when", "words"),
    [
        ({"cron": "@daily"}, "At 00:00 every day (UTC)"),
        ({"cron": " 0 9 ? * mon ", "tz": "Europe/Paris"}, "At 09:00 on Monday (Europe/Paris)"),
        ({"every": 90}, "Every 90 seconds"),
        ({"every": timedelta(hours=1)}, "Every hour"),
    ],
)
def test_a_timing_is_put_in_words(when, words):
    assert schedule(tick, **when).plan().timing.words == words


def problems():
    return [error.msg for error in run_checks(tags=["django_jobs"]) if error.id == "django_jobs.E040"]


@pytest.mark.parametrize(
    ("work", "when", "cause"),
    [
        (tick, {"cron": "61 * * * *"}, "Bad minute"),
        (tick, {"cron": "0 0 30 2 *"}, "Bad day-of-month"),
        (tick, {"cron": "* * * * * *"}, "five fields"),
        (tick, {"cron": "@reboot"}, "@daily"),
        (tick, {}, "either cron= or every="),
        (tick, {"every": 0}, "1 second or more"),
        (tick, {"every": "5m"}, "timedelta"),
        (tick, {"cron": "@daily", "tz": "Mars/Olympus"}, "not a time zone"),
        (tick, {"every": 5, "catch_up": True}, "catch_up must be"),
        (tick, {"every": 5, "name": ""}, "name must be"),
        (tick, {"every": 5, "qeueu": "x"}, "Did you mean 'queue'"),
        (tick, {"every": 5, "connection": "sync"}, "no worker"),
        (tick.job(object()), {"every": 5}, "label"),
        (chain(tick.job(), batch([tick.job(object())])), {"every": 5}, "label"),
        (None, {"every": 5}, "Expected a job"),
        ("clearsesions", {"every": 5}, "Did you mean 'clearsessions'"),
        ("check 'open", {"every": 5}, "cannot be read"),
    ],
)
def test_a_bad_schedule_is_a_check_error_that_says_where_it_is(work, when, cause):
    schedule(work, **when)
    [problem] = problems()
    assert cause in problem
    assert f"{__name__}:" in problem


def test_two_schedules_need_two_names():
    schedule(tick.job("a"), every=5)
    schedule(tick.job("b"), every=5, name="b")
    assert problems() == []
    schedule(tick.job("c"), every=9)
    assert ["own name=" in problem for problem in problems()] == [True, True]


def test_a_range_of_days_may_end_on_sunday():
    week = datetime(2027, 1, 4, tzinfo=UTC), datetime(2027, 1, 11, tzinfo=UTC)

    slots = schedule(tick, cron="0 9 * * SAT-SUN", tz="UTC").slots_between(*week)

    assert [slot.day for slot in slots] == [9, 10]
