from decimal import Decimal

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import translation

from django_jobs import Concurrency, Ticket
from django_jobs.exceptions import InvalidJob, InvalidOption, JobCancelled, JobFailed, NotTracked, UnencodableArgument
from django_jobs.lifecycle.pruning import prune_some
from django_jobs.models import FailedJob, Hold, JobNote, Marker
from tests.sample.jobs.basic import explode, held, mark
from tests.sample.jobs.late import returns_lazy_text, returns_what_cannot_be_read
from tests.sample.jobs.limited import counts_to, echo, reports, reports_async, returns_a_file, stubborn
from tests.support.servers import wait_until


def test_a_ticket_follows_its_job(project):
    ticket, unstorable = echo.dispatch({"price": Decimal("1.50")}), returns_a_file.dispatch()
    failing = explode.options(track=True).dispatch()
    assert (ticket.status, ticket.result, ticket.progress) == ("waiting", None, None)
    with pytest.raises(TimeoutError):
        ticket.wait(0.01)
    with pytest.raises(InvalidJob, match="transaction"), transaction.atomic():
        ticket.wait()

    worker = project.worker()
    assert async_to_sync(ticket.await_)(30) == Ticket(ticket.id).wait() == {"price": Decimal("1.50")}
    assert (async_to_sync(ticket.astatus)(), async_to_sync(ticket.acancel)()) == ("succeeded", False)
    with pytest.raises(UnencodableArgument):
        unstorable.wait(30)
    with pytest.raises(JobFailed, match="ValueError: boom"):
        failing.wait(30)
    worker.stop()
    FailedJob.objects.get().retry()
    assert (unstorable.status, failing.status) == ("succeeded", "waiting")


@pytest.mark.stores("sqlite")
def test_a_lazy_result_is_read_as_part_of_the_run(project, journal):
    with translation.override("fr"):
        text, unreadable = returns_lazy_text.dispatch(), returns_what_cannot_be_read.dispatch()
    project.drain()
    assert text.result == "lundi"
    assert (unreadable.status, journal.labels()) == ("succeeded", ["unreadable"])
    with pytest.raises(UnencodableArgument, match="ZeroDivisionError"):
        unreadable.wait()


def test_wrong_uses_are_explained(db):
    for ticket in (mark.dispatch(), mark.options(unique=True).dispatch(), Ticket("\0"), Ticket(None)):
        with pytest.raises(NotTracked, match="track=True"):
            ticket.wait()
    with pytest.raises(InvalidOption, match="timeout"):
        echo.dispatch(1).wait("soon")


@pytest.mark.stores("postgresql", "mariadb")
def test_progress_shows_at_once_from_any_job(project, journal):
    tickets = [reports.dispatch("a"), reports.dispatch("a", True), reports.options(atomic=True).dispatch("a")]
    tickets.append(reports_async.dispatch("a"))
    project.worker("--threads", 4)
    journal.wait_for("reported", 4)
    assert [ticket.progress for ticket in tickets] == [(2, 1000, "a")] * 4
    assert tickets[0].status == "running"
    journal.open_gate()
    assert [ticket.wait(30) for ticket in tickets] == [None] * 4


@pytest.mark.stores("sqlite")
def test_on_sqlite_progress_from_a_transaction_shows_afterwards(project, journal):
    journal.open_gate()
    tickets = [reports.dispatch("a", True), reports.options(atomic=True).dispatch("a"), reports_async.dispatch("a")]
    project.drain()
    assert [(ticket.status, ticket.progress) for ticket in tickets] == [("succeeded", (2, 1000, "a"))] * 3


def test_a_tight_loop_writes_little_and_ends_exact(db):
    with CaptureQueriesContext(connection) as queries:
        ticket = counts_to.options(connection="sync").dispatch(5000)
    assert (ticket.progress, ticket.progress.percent) == ((5000, 5000, "item 5000"), 100)
    assert len(queries) < 1000


@pytest.mark.parametrize("flag", ["--processes", "--threads"])
@pytest.mark.stores("sqlite", "redis")
def test_cancel_stops_waiting_parked_and_running_jobs_and_no_others(project, journal, flag):
    alone = held.options(track=True, concurrency=Concurrency(1))
    waiting = mark.options(track=True).dispatch()
    running, blocked, behind = map(alone.dispatch, ["running", "blocked", "gate"])
    sibling = held.options(track=True).dispatch("gate")
    assert (waiting.cancel(), blocked.cancel()) == (True, True)
    project.worker(flag, 2)
    journal.wait_for("started", 2)

    assert running.cancel()
    with pytest.raises(JobCancelled):
        running.wait(30)
    journal.open_gate()
    for ticket in (sibling, behind):
        ticket.wait(30)
    project.wait_until_empty()

    assert (sorted(journal.labels("started")), journal.labels()) == (["gate", "gate", "running"], [])
    assert {waiting.status, blocked.status, running.status} == {"cancelled"}
    assert [*Hold.objects.all(), *FailedJob.objects.all(), *Marker.objects.filter(kind="cancel")] == []


@pytest.mark.stores("postgresql")
def test_a_job_that_ignores_its_cancellation_is_killed_and_not_rerun(project, journal):
    ticket, behind = stubborn.dispatch(), echo.dispatch(1)
    project.worker()
    journal.wait_for("started")
    ticket.cancel()
    assert behind.wait(30) == 1
    wait_until(lambda: ticket.status == "cancelled")
    assert journal.labels("started") == ["stubborn"]


@pytest.mark.stores("postgresql", "mariadb")
def test_a_cancellation_outlasts_the_jobs_worker(project, journal):
    project.configure(LEASE=1)
    ticket, worker = held.options(track=True).dispatch(), project.worker()
    journal.wait_for("started")
    worker.kill()
    assert ticket.cancel()
    project.worker()
    with pytest.raises(JobCancelled):
        ticket.wait(30)
    assert len(journal.entries("started")) == 1


@pytest.mark.stores("sqlite")
def test_retention_ends_a_ticket_and_revives_no_cancelled_job(project, journal):
    kept = echo.options(connection="sync").dispatch(1)
    project.configure(RETENTION=0)
    done, cancelled = counts_to.options(connection="sync").dispatch(1), mark.options(track=True).dispatch()
    cancelled.cancel()
    prune_some()
    assert kept.result == 1
    with pytest.raises(NotTracked, match="RETENTION"):
        done.wait()
    project.drain()
    assert (journal.labels(), JobNote.objects.count()) == ([], 0)


@pytest.mark.stores("sqlite")
def test_a_cancelled_job_is_shown_as_discarded(project):
    mark.options(track=True).dispatch().cancel()
    assert " discarded " in project.drain().stdout
