from datetime import timedelta

import pytest
from django.utils import timezone

from django_jobs import (
    Concurrency,
    Job,
    Release,
    batch,
    chain,
    current_job,
    dispatch,
    dispatch_sync,
    job,
    signals,
    workflow,
)
from django_jobs.core import clock, envelope
from django_jobs.core.environment import Environment
from django_jobs.exceptions import InvalidOption, JobInterrupted
from django_jobs.execution.history import History
from django_jobs.execution.runner import Runner
from django_jobs.lifecycle.resending import resend_some
from django_jobs.models import FailedJob, JobRecord, QueuedJob
from django_jobs.testing import fake

pytestmark = pytest.mark.django_db

ran = []


@job(expires=60, name="expiry.note")
def note(label="", errors=0):
    ran.append(label)
    if current_job().attempt <= errors:
        raise ValueError


@job(expires=60, name="expiry.interrupted")
def interrupted():
    raise JobInterrupted("The worker had to stop.")


@job(name="expiry.times", backoff=30)
def times():
    ran.append((current_job().dispatched_at, current_job().due_at))
    if len(ran) == 1:
        raise ValueError


@workflow(expires=60, name="expiry.sleeper")
def sleeper(flow):
    flow.sleep("rest", 3600)
    return "woke"


def put_off(job, call_next):
    raise Release(100)


@pytest.fixture(autouse=True)
def _forget_runs():
    ran.clear()


@pytest.fixture
def jobs():
    with fake() as jobs:
        yield jobs


@pytest.fixture
def an_hour_passes(monkeypatch):
    later = clock.time() + 3600
    return lambda: monkeypatch.setattr(clock, "time", lambda: later)


def run(body, history=None):
    return Runner("database", Environment()).run("default", body, history)


def test_a_late_job_is_skipped_and_announced(jobs):
    reasons = []

    def receiver(reason, **kwargs):
        reasons.append(reason)

    signals.job_discarded.connect(receiver)
    ticket = note.options(track=True).dispatch("late")
    note.dispatch("late and plain")
    note.options(expires=None).dispatch("never expires")
    note.options(delay=100).dispatch("counts from its due time")
    note.options(delay=100, expires=timezone.now() + timedelta(seconds=90)).dispatch("due too late")
    note.options(expires=timezone.now() + timedelta(days=1)).dispatch("in time")

    jobs.travel(120)
    jobs.drain()
    signals.job_discarded.disconnect(receiver)

    assert sorted(ran) == ["counts from its due time", "in time", "never expires"]
    assert ticket.status == "skipped"
    assert reasons == ["It expired before it started."] * 3
    assert not FailedJob.objects.exists()


def test_a_job_that_has_started_is_retried_however_late(jobs):
    note.options(backoff=600).dispatch("try", errors=1)
    jobs.drain(wait=True, raises=ValueError)
    assert ran == ["try", "try"]


def test_a_job_that_middleware_put_off_has_not_started(jobs):
    ticket = note.options(middleware=[put_off], track=True).dispatch()
    jobs.drain(wait=True)
    assert ticket.status == "skipped"


def test_a_workflow_that_has_started_goes_on(jobs):
    ticket = sleeper.dispatch()
    jobs.drain(wait=True)
    assert ticket.status == "succeeded"


def test_blocked_jobs_expire_and_pass_their_slot_on(jobs):
    limited = note.options(concurrency=Concurrency(1))
    limited.dispatch("first")
    limited.dispatch("blocked")
    limited.options(expires=None).dispatch("last")

    jobs.travel(61)
    jobs.drain()

    assert ran == ["last"]


def test_an_expired_link_cancels_its_chain(jobs):
    flow = dispatch(chain(note.job("charge"), note.job("ship")))

    jobs.travel(61)
    jobs.drain()

    flow.refresh_from_db()
    assert ran == []
    assert flow.cancelled_at


def test_a_links_time_counts_from_its_turn(jobs):
    dispatch(chain(note.options(delay=600).job("first"), note.job("second")))
    jobs.drain(wait=True)
    assert ran == ["first", "second"]


def test_a_batch_counts_an_expired_member_as_skipped(jobs):
    flow = dispatch(batch([note.job("late"), note.options(expires=None).job("kept")]))

    jobs.travel(61)
    jobs.drain()

    flow.refresh_from_db()
    assert flow.skipped == 1
    assert flow.succeeded == 1


def test_a_fresh_duplicate_runs_in_place_of_an_expired_job(jobs):
    unique = note.options(unique=True)
    unique.dispatch("same")
    unique.dispatch("same")
    jobs.travel(600)
    assert unique.dispatch("same").duplicate

    jobs.drain()

    assert ran == ["same"]


def test_a_failed_job_that_someone_retries_runs(jobs):
    note.options(tries=1, expires=timezone.now() + timedelta(seconds=60)).dispatch("try", errors=1)
    jobs.drain(raises=ValueError)
    jobs.travel(600)

    FailedJob.objects.get().retry()
    jobs.drain(raises=ValueError)

    assert ran == ["try", "try"]


@pytest.mark.parametrize(
    ("history", "ending"),
    [(None, "expired"), (History(0), "expired"), (History(1), "done"), (History(0, death="SIGKILL"), "retrying")],
)
def test_a_known_crash_shows_that_the_job_has_started(an_hour_passes, history, ending):
    note.dispatch()
    an_hour_passes()
    assert run(QueuedJob.objects.get().envelope, history).ending == ending


def test_a_tracked_job_that_was_cut_short_runs_again(an_hour_passes):
    note.options(track=True).dispatch()
    JobRecord.objects.update(state=JobRecord.State.RUNNING)
    an_hour_passes()
    assert run(QueuedJob.objects.get().envelope).ending == "done"


def test_an_interrupted_job_runs_again(an_hour_passes):
    interrupted.dispatch()
    body = run(QueuedJob.objects.get().envelope).body
    an_hour_passes()
    assert run(body).ending == "interrupted"


def test_a_job_that_is_sent_again_gets_no_more_time(an_hour_passes):
    note.options(track=True).dispatch()
    an_hour_passes()
    resend_some("database", "default", envelope.timestamp())

    stale, current = QueuedJob.objects.order_by("id").values_list("envelope", flat=True)

    assert run(stale).ending == "discarded"
    assert run(current).ending == "expired"


def test_dispatch_sync_ignores_expiry():
    dispatch_sync(note.job("now"), expires=timezone.now() - timedelta(days=1))
    assert ran == ["now"]


@pytest.mark.parametrize("value", [0, "soon", True])
def test_a_wrong_expiry_is_refused(value):
    with pytest.raises(InvalidOption, match="expires must be a datetime"):
        note.options(expires=value)


def test_a_field_may_be_named_expires():
    class Invite(Job, name="expiry.invite"):
        expires: int | None = None

    assert Invite._meta.fields == ("expires",)


@pytest.mark.parametrize("wrap", [lambda job: job, chain])
def test_a_job_knows_when_it_was_dispatched_and_due(jobs, wrap):
    start = clock.time()
    dispatch(wrap(times.options(delay=100).job()))

    jobs.drain(wait=True, raises=ValueError)

    assert [dispatched.timestamp() - start for dispatched, _ in ran] == pytest.approx([0, 0], abs=10)
    assert [due.timestamp() - start for _, due in ran] == pytest.approx([100, 130], abs=10)
