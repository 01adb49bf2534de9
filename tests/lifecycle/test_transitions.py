import re
from pathlib import Path

import pytest

import django_jobs
from django_jobs import Fail, Unique, batch, chain, current_job, dispatch, job, schedule, signals
from django_jobs.db.access import transact
from django_jobs.features.schedules.declaring import declared
from django_jobs.lifecycle import records, transitions
from django_jobs.lifecycle.starting import Block
from django_jobs.lifecycle.states import ENDED, QUEUED, SUCCEEDED, TRANSITIONS, State
from django_jobs.models import FailedJob, JobRecord

pytestmark = pytest.mark.django_db
seen = []


@pytest.fixture(autouse=True)
def _forget():
    seen.clear()


@pytest.fixture
def receive(request):
    def connect(signal, receiver):
        signal.connect(receiver, weak=False)
        request.addfinalizer(lambda: signal.disconnect(receiver))

    return connect


@job(track=True)
def say(text):
    seen.append(text)
    return text.upper()


@job
def fails_once():
    if "failed" not in seen:
        seen.append("failed")
        raise Fail("No.")


@job
def report():
    seen.append((current_job().error, current_job().scheduled_for))


@job(track=True, tries=1)
def blocks(must_wait):
    seen.append("ran")
    if len(seen) == 1:
        raise Block("it waits", lambda: must_wait)


def test_every_state_has_its_transitions_and_only_a_failed_job_leaves_its_end():
    assert set(TRANSITIONS) == set(State)
    assert [state for state in ENDED if TRANSITIONS[state]] == [State.FAILED]


def test_a_transition_that_is_not_in_the_table_is_refused(jobs):
    ticket = say.dispatch("once")
    jobs.drain()

    with pytest.raises(AssertionError, match="cannot go from"):
        records.move(records.read([ticket.id]), QUEUED)

    assert JobRecord.objects.get().state == SUCCEEDED


def test_only_the_lifecycle_writes_a_record():
    package = Path(django_jobs.__file__).parent
    writes = re.compile(r"records\.(move|update|insert)\(|JobRecord\.objects\b.*\.(update|create|bulk_create)\(")
    writers = {path.relative_to(package).parts[0] for path in package.rglob("*.py") if writes.search(path.read_text())}

    assert writers == {"lifecycle"}


def test_a_running_job_can_block_itself_and_spends_no_try(jobs):
    ticket = blocks.dispatch(must_wait=True)
    jobs.drain(wait=True)
    assert ticket.status == "waiting"

    transact(lambda: transitions.unblock(records.lock([ticket.id], with_envelope=True)))
    jobs.drain()

    assert seen == ["ran", "ran"]
    assert ticket.status == "succeeded"


def test_a_job_does_not_block_for_what_has_happened_already(jobs):
    ticket = blocks.dispatch(must_wait=False)
    jobs.drain(wait=True)

    assert ticket.status == "succeeded"


def test_a_cancelled_job_does_not_run_after_its_record_is_pruned(jobs):
    say.options(delay=3600).dispatch("never").cancel()
    JobRecord.objects.all().delete()

    jobs.drain(wait=True)

    assert seen == []


@pytest.mark.parametrize("flow", [batch, chain])
def test_a_flows_error_goes_when_its_retry_succeeds(jobs, flow):
    row = dispatch(flow([fails_once.job()], then=report.job()))
    jobs.drain(raises=Fail)

    FailedJob.objects.get().retry()
    jobs.drain()

    row.refresh_from_db()
    assert row.error == ""
    assert seen == ["failed", (None, None)]


def test_a_job_that_a_receiver_dispatches_is_not_part_of_the_scheduled_run(jobs, receive, request):
    hourly = schedule(say.job("scheduled"), "0 * * * *", name="hourly")
    request.addfinalizer(lambda: declared.remove(hourly))
    receive(signals.job_dispatched, lambda job, **_: job.arguments and report.dispatch())

    jobs.travel(hours=1, drain=True, schedules=["hourly"])

    assert (None, None) in seen


def test_a_batchs_dropped_duplicate_is_not_announced(jobs, receive):
    receive(signals.job_dispatched, lambda job, **_: seen.append(job.arguments["text"]))

    dispatch(batch(map(say.options(unique=Unique(key=lambda text: 1)).job, "ab")))

    assert seen == ["a"]


def test_cancelling_a_waiting_job_announces_it_once(jobs, receive):
    receive(signals.job_discarded, lambda attempt, reason, **_: seen.append((attempt.id, reason)))
    ticket = say.dispatch("never")

    ticket.cancel()
    jobs.drain()

    assert seen == [(ticket.id, "It was cancelled.")]


def test_a_success_is_announced_with_its_result(jobs, receive):
    receive(signals.job_succeeded, lambda result, **_: seen.append(result))

    say.dispatch("done")
    jobs.drain()

    assert seen == ["done", "DONE"]
