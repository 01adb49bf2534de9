import signal

import pytest
from django.db import OperationalError

from django_jobs import batch, dispatch
from django_jobs.drivers.base import Outgoing
from django_jobs.execution import recorded
from django_jobs.lifecycle.outcome import Ending
from django_jobs.models import FailedJob, JobRecord
from tests.flows.conftest import counts
from tests.sample.factories import NoteFactory
from tests.sample.jobs.flows import deposit, deposit_async, deposit_within
from tests.sample.models import Note
from tests.support.servers import wait_until


def test_writes_and_dispatches_happen_once_through_errors_crashes_and_repeats(project, journal, hand):
    NoteFactory(count=0)
    mishaps = [None, None, "dies", "dies after commit", "raises once", "raises after commit", "rolls back"]
    flow = dispatch(batch([*map(deposit.job, mishaps), deposit_async.job()]))
    project.driver.push([Outgoing("default", body) for body in list(project.driver.peek("default"))[:2]])

    project.drain("--processes", 2)

    assert (Note.objects.get().count, journal.labels(), counts(flow)) == (7, ["follow-up"] * 7, (7, 1, 0, 0))
    assert FailedJob.objects.get().exception_type == "TransactionBroken"
    assert len(journal.entries("died")) == 2


@pytest.mark.stores("postgresql", "mariadb", "redis")
@pytest.mark.needs("outwaits_silence")
def test_a_frozen_worker_that_wakes_up_commits_nothing(project, journal):
    project.configure(LEASE=1)
    NoteFactory(count=0)
    deposit.dispatch("stalls")
    frozen = project.worker()
    journal.wait_for("started")
    project.freeze(frozen)
    project.configure(LEASE=5)
    project.worker()
    wait_until(lambda: journal.labels())

    journal.open_gate("stall")
    frozen.signal(signal.SIGCONT, everyone=True)
    frozen.signal(signal.SIGTERM)
    frozen.wait()
    project.wait_until_empty()
    assert (Note.objects.get().count, journal.labels()) == (1, ["follow-up"])


@pytest.mark.stores("sqlite")
def test_an_error_after_the_commit_leaves_the_job_done(project, hand):
    deposit.dispatch("raises after commit")
    assert hand.finish(*hand.claim()).ending is Ending.SUCCEEDED


@pytest.mark.django_db
def test_a_repeat_whose_record_was_pruned_does_not_run(hand):
    NoteFactory(count=0)
    deposit.dispatch()
    [message] = hand.claim()
    hand.run(message)
    JobRecord.objects.all().delete()
    assert (hand.run(message).ending, Note.objects.get().count) == (Ending.DISCARDED, 1)


@pytest.mark.django_db
def test_a_deadlock_while_marking_it_finished_spends_no_try(hand, monkeypatch):
    def deadlock(*arguments):
        raise OperationalError("deadlock detected")

    NoteFactory(count=0)
    deposit.options(tries=1).dispatch()
    monkeypatch.setattr(recorded.RecordedRun, "_finish", deadlock)
    assert (hand.finish(*hand.claim()).ending, Note.objects.get().count) == (Ending.RELEASED, 0)


def test_the_transaction_of_its_middleware_decides_its_outcome(project):
    NoteFactory(count=0)
    flow = dispatch(batch(map(deposit_within.job, ["commits", "raises", "rolls back"])))

    project.drain()

    assert (Note.objects.get().count, counts(flow)) == (1, (1, 2, 0, 0))
    assert sorted(FailedJob.objects.values_list("exception_type", flat=True)) == ["TransactionBroken", "ValueError"]
