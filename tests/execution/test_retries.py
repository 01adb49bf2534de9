"""The retry policy, through the run path that every driver shares."""

import json
import math
from dataclasses import dataclass
from datetime import timedelta

import pytest
from django.utils import timezone, translation

from django_jobs import Release, current_job, dispatch, dispatch_sync, job
from django_jobs.core.context import capture_locale
from django_jobs.core.environment import Environment
from django_jobs.dispatching.route import new_id, route_for
from django_jobs.exceptions import Fail
from django_jobs.execution import errors
from django_jobs.execution.history import History
from django_jobs.execution.policy import LONGEST_BACKOFF, default_backoff
from django_jobs.execution.runner import Runner
from django_jobs.models import FailedJob
from tests.sample.factories import NoteFactory
from tests.sample.jobs import outcomes
from tests.sample.jobs.outcomes import Scripted

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("journal")]


def sealed(steps, note=None, **options):
    bound = Scripted.options(**options).job(steps, note)
    return route_for(bound).serialize(bound, new_id(), capture_locale()).body


def run(body, history=None, flags=None, environment=None):
    return Runner("database", environment or Environment(), flags or {}).run("default", body, history)


def outcomes_of(body, **flags):
    seen = [run(body, flags=flags)]
    while not seen[-1].is_final:
        seen.append(run(seen[-1].body, flags=flags))
    return seen


@pytest.mark.parametrize(
    ("steps", "options", "endings", "exception"),
    [
        (["raise", "ok"], {}, "retrying done", None),
        (["raise"], {}, "retrying retrying failed", "ValueError: no luck"),
        (["raise"] * 5 + ["ok"], {"tries": None}, "retrying " * 5 + "done", None),
        (["raise"] * 5 + ["ok"], {"retry_until": 600}, "retrying " * 5 + "done", None),
        (["raise"], {"retry_until": 600, "tries": 2}, "retrying failed", "ValueError"),
        (["raise"], {"retry_until": 5, "backoff": 10}, "failed", "ValueError"),
        (["ok"], {"retry_until": timezone.now() - timedelta(days=1)}, "done", None),
        (["release long"], {"retry_until": 60}, "released failed", "DeadlinePassed"),
        (["release long", "ok"], {"retry_until": 60}, "released done", None),
        (["release", "release", "ok"], {"tries": 1}, "released released done", None),
        (["release badly"], {}, "failed", "InvalidOption: Release() takes"),
        (["fail"], {}, "failed", "Fail: gave up"),
        (["raise", "key"], {"retry_on": ValueError}, "retrying failed", "KeyError"),
        (["nul"], {"tries": 1}, "failed", "ValueError: \ufffd\ufffd"),
    ],
)
def test_how_a_job_ends(journal, caplog, steps, options, endings, exception):
    caplog.set_level("CRITICAL", "django_jobs")  # xdist cannot send a log line that holds a lone surrogate.
    seen = outcomes_of(sealed(steps, **options))

    assert [outcome.ending for outcome in seen] == endings.split()
    assert [failed.exception[: len(exception)] for failed in FailedJob.objects.all()] == [exception] * bool(exception)
    assert len(journal.entries("hook")) == bool(exception)


def test_a_retry_that_waited_past_its_deadline_does_not_run(journal):
    stored = json.loads(run(sealed(["raise", "ok"], retry_until=60)).body)
    stored["due"] -= 61_000

    assert run(json.dumps(stored)).detail == "DeadlinePassed"
    assert len(journal.entries("ran")) == 1


def test_a_release_past_the_deadline_runs_once_more_at_the_deadline(journal):
    released = run(sealed(["release long", "ok"], retry_until=60))
    stored = json.loads(released.body)
    stored["due"] -= 61_000
    stored["due_again"] -= 61_000

    assert 59 < released.delay <= 60
    assert run(json.dumps(stored)).ending == "done"


def test_releases_do_not_advance_the_backoff_whose_last_step_repeats():
    seen = outcomes_of(sealed(["release"] * 50 + ["raise"], tries=5, backoff=[1, timedelta(seconds=5)]))

    assert [outcome.delay for outcome in seen[50:]] == [1, 5, 5, 5, 0]


def test_a_backoff_function_gets_the_attempt_and_the_error(journal):
    outcomes_of(sealed(["raise", "key"], backoff=outcomes.backoff_by_attempt))

    assert [(e["attempt"], e["error"]) for e in journal.entries("backoff")] == [(1, "ValueError"), (2, "KeyError")]


@pytest.mark.parametrize("backoff", [lambda *_: 1 / 0, lambda *_: math.nan, lambda *_: -1, lambda *_: None])
def test_a_broken_backoff_function_is_logged_and_replaced(backoff, caplog):
    bound = job(lambda: 1 / 0, backoff=backoff).job()
    body = route_for(bound).serialize(bound, new_id(), capture_locale()).body

    delay = Runner("database", Environment()).run("default", body).delay

    assert 1.5 <= delay <= 2.5
    assert "backoff function" in caplog.text


@pytest.mark.parametrize("attempt", [47, 100_000])
def test_the_default_backoff_is_capped(attempt):
    assert default_backoff(attempt) == LONGEST_BACKOFF


def test_the_dispatch_outranks_the_flag_which_outranks_settings(settings):
    settings.JOBS = {"OPTIONS": {"tries": "2"}}

    assert len(outcomes_of(sealed(["raise"]))) == 2
    assert len(outcomes_of(sealed(["raise"]), tries=4)) == 4
    assert len(outcomes_of(sealed(["raise"], tries=1), tries=4)) == 1


def test_the_record_of_errors_is_bounded():
    stored = {}
    for attempt in range(1, 601):
        errors.remember(stored, errors.describe(ValueError("x" * 100_000), attempt))

    assert [error["attempt"] for error in stored["errors"]] == [1, *range(102, 601)]
    assert len(json.dumps(stored)) < 400_000


@pytest.mark.parametrize(("drop", "ending"), [(False, "failed"), (True, "discarded")])
def test_a_missing_row_fails_or_drops_the_job(drop, ending):
    note = NoteFactory()
    body = sealed(["ok"], note, delete_when_missing=drop)
    note.delete()

    assert run(body).ending == ending
    assert FailedJob.objects.filter(exception__contains="sample.Note in the argument 'note'").count() == (not drop)


def test_a_job_whose_failure_is_stored_does_not_run_again(journal):
    body = sealed(["fail"])
    run(body)

    assert run(body, History()).ending == "failed"
    assert (len(journal.entries("ran")), len(journal.entries("hook")), FailedJob.objects.count()) == (1, 1, 1)


def test_without_its_lease_a_failure_is_carried_back_and_stored_by_the_next_owner(journal):
    class Stale(Environment):
        def holds_lease(self):
            return False

    postponed = run(sealed(["fail"]), environment=Stale())
    assert (postponed.ending, FailedJob.objects.count()) == ("postponed", 0)

    assert run(postponed.body).ending == "failed"
    assert FailedJob.objects.get().exception == "Fail: gave up"
    assert (len(journal.entries("ran")), len(journal.entries("hook"))) == (1, 1)


def test_an_error_is_logged_once_with_the_id_and_no_argument(caplog):
    body = sealed(["fail", "a secret"])
    run(body)

    [entry] = caplog.records
    assert (entry.name, entry.job_id, entry.exc_info[0]) == ("django_jobs.job", json.loads(body)["id"], Fail)
    assert "a secret" not in caplog.text


def test_middleware_accumulates_from_the_settings_inward(journal, settings):
    settings.JOBS = {"OPTIONS": {"middleware": [outcomes.outer]}}

    assert dispatch_sync(outcomes.wrapped.job(), middleware=[outcomes.inner]) == 42
    assert journal.labels("step") == ["outer", "middle", "inner", "job"]


def test_the_sync_driver_gives_up_on_a_job_that_only_waits():
    ticket = dispatch(Scripted(["release"]), connection="sync")

    failed = FailedJob.objects.get()
    assert (failed.job_id, "sync driver" in failed.exception) == (ticket.id, True)


@dataclass(frozen=True)
class Declined(Exception):
    code: int


@pytest.mark.parametrize(
    ("error", "runs", "failure"),
    [
        (Declined(1), 1, "Declined"),
        (ExceptionGroup("tasks", [ConnectionError()]), 2, None),
        (ExceptionGroup("tasks", [ConnectionError(), KeyError()]), 1, "ExceptionGroup"),
        (BaseExceptionGroup("tasks", [Release(), Release()]), 2, None),
    ],
)
def test_odd_exceptions_follow_the_policy(db, error, runs, failure):
    attempts = []

    @job(connection="sync", retry_on=ConnectionError)
    def once():
        attempts.append(True)
        if len(attempts) == 1:
            raise error

    once.dispatch()

    failures = [failed.exception_type.rpartition(".")[2] for failed in FailedJob.objects.all()]
    assert (len(attempts), failures) == (runs, [failure] * bool(failure))


def test_a_backoff_function_is_the_jobs_own_code(db, caplog):
    seen = []

    def backoff(attempt, error):
        seen.append((current_job().attempt, translation.get_language()))
        return float(str(error))

    @job(connection="sync", encrypt=True, tries=2, backoff=backoff)
    def confide(secret):
        raise ValueError(secret)

    with translation.override("fr"):
        confide.dispatch("hunter" + "2")

    assert seen == [(1, "fr")]
    assert "backoff function" in caplog.text
    assert "hunter2" not in caplog.text
