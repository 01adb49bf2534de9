import json
from datetime import UTC, date, datetime, timedelta

import pytest

from django_jobs import dispatch, dispatch_sync, job
from django_jobs.core.environment import Environment
from django_jobs.core.options import options_from_settings, parse_options, resolve
from django_jobs.exceptions import InvalidOption, UnencodableArgument
from django_jobs.execution.runner import Runner
from django_jobs.models import QueuedJob
from tests.sample.jobs.arguments import echo


def outer(job, call_next):
    return ["outer", *call_next(job)]


def middle(job, call_next):
    return ["middle", *call_next(job)]


def inner(job, call_next):
    return ["inner", *call_next(job)]


@job(tries=5, priority=1, queue="own", middleware=[middle])
def opinionated():
    return []


@pytest.mark.parametrize(
    ("name", "given", "parsed"),
    [
        ("delay", timedelta(minutes=1), 60),
        ("delay", -2, 0),
        ("delay", datetime(2030, 1, 1), datetime(2030, 1, 1, tzinfo=UTC)),
        ("timeout", "1.5", 1.5),
        ("tries", "2", 2),
        ("tries", None, None),
        ("backoff", [1, timedelta(seconds=5)], (1, 5)),
        ("backoff", "1,5", (1, 5)),
        ("retry_on", KeyError, (KeyError,)),
    ],
)
def test_the_usual_ways_to_write_a_value_work(name, given, parsed):
    assert parse_options({name: given}, "test") == {name: parsed}


@pytest.mark.parametrize(
    "options",
    [
        *({"delay": value} for value in ("soon", float("nan"), float("inf"), True, date(2030, 1, 1))),
        *({"tries": value} for value in (0, 1.5, True)),
        *({"priority": value} for value in (101, None, [16**5000])),
        *({"queue": value} for value in ("", "a b", "a,b", "{a}", None)),
        *({"backoff": value} for value in ([], [-1], "x")),
        {"timeout": 0},
        {"retry_on": ValueError()},
        {"middleware": outer},
        {"after_commit": "no"},
        {"name": "other"},
        {"connection": "nowhere"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_wrong_value_is_refused_with_the_options_name(options):
    with pytest.raises(InvalidOption, match=next(iter(options))):
        dispatch(echo.job(), **options)


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(InvalidOption, match="Did you mean 'queue'"):
        echo.options(qeue="mail")


def test_the_dispatch_beats_the_job_then_the_flag_then_the_connection_then_the_project(db, settings):
    def tries(job, flags, **options):
        dispatch(job, **options)
        _, policy = Runner("database", Environment(), flags)._find(json.loads(QueuedJob.objects.latest("id").envelope))
        return policy.options["tries"]

    assert tries(echo.job(), {}) == 3
    settings.JOBS = {"OPTIONS": {"tries": 8}}
    assert tries(echo.job(), {}) == 8
    settings.JOBS = {"OPTIONS": {"tries": 8}, "CONNECTIONS": {"database": {"OPTIONS": {"tries": 7}}}}
    assert tries(echo.job(), {}) == 7
    assert tries(echo.job(), {"tries": 6}) == 6
    assert tries(opinionated.job(), {"tries": 6}) == 5
    assert tries(opinionated.options(tries=4).job(), {"tries": 6}) == 4
    assert tries(opinionated.options(tries=4).job(), {"tries": 6}, tries=2) == 2
    assert tries(echo.job(), {"tries": 6}, retry_until=60) is None
    assert tries(opinionated.job(), {}, retry_until=60) == 5


def test_a_job_that_drops_the_projects_deadline_does_not_retry_for_ever(settings):
    settings.JOBS = {"OPTIONS": {"retry_until": 60}}
    shared = options_from_settings("database")

    assert resolve(shared, {})["tries"] is None
    assert resolve(shared, {"retry_until": None})["tries"] == 3


def test_queue_and_priority_follow_the_same_precedence(db, settings):
    settings.JOBS = {"OPTIONS": {"priority": 9}, "CONNECTIONS": {"database": {"QUEUE": "main"}}}
    echo.dispatch()
    opinionated.dispatch()
    opinionated.options(queue="given", priority=0).dispatch()

    rows = QueuedJob.objects.order_by("id")
    assert [(row.queue, row.priority) for row in rows] == [("main", 9), ("own", 1), ("given", 0)]


def test_middleware_accumulates_from_the_settings_inwards(settings):
    settings.JOBS = {"OPTIONS": {"middleware": [outer]}}

    assert dispatch_sync(opinionated.job(), middleware=[inner]) == ["outer", "middle", "inner"]


def test_code_that_a_worker_could_not_import_is_refused_at_dispatch():
    with pytest.raises(UnencodableArgument, match="option backoff cannot be imported"):
        dispatch(echo.job(), backoff=lambda attempt, error: 1)
