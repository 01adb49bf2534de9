"""A worker keeps the next link of a chain, which then runs under the message of the link before it."""

import signal

import pytest
from django.db import connection

from django_jobs import Concurrency, batch, chain, dispatch
from django_jobs.db.access import transact
from django_jobs.lifecycle import records
from django_jobs.lifecycle.keeping import Place, finish_all, finish_and_keep
from django_jobs.lifecycle.outcome import End
from django_jobs.lifecycle.pruning import prune_some
from django_jobs.lifecycle.states import QUEUED, RUNNING, SUCCEEDED
from django_jobs.models import FailedJob, JobRecord
from tests.sample.jobs.basic import held, mark, nothing
from tests.sample.jobs.limited import ends, work
from tests.support.servers import wait_until

WARM_UP = [nothing.job()] * 40


def queued_ids():
    return list(JobRecord.objects.filter(state=QUEUED).values_list("id", flat=True))


def finish_first(project):
    [job_id] = queued_ids()
    return finish(project, job_id, lender_id=job_id)


def finish(project, job_id, lender_id):
    place = Place(project.driver.name, "default", 0)
    return transact(lambda: finish_and_keep(End(job_id, SUCCEEDED), place, "me", lender_id))


def round_trips(action):
    statements = []
    with connection.execute_wrapper(lambda execute, sql, *rest: statements.append(sql) or execute(sql, *rest)):
        action()
    return sum(not sql.startswith(("PREPARE", "SELECT pg_backend_pid")) for sql in statements)


@pytest.mark.every_driver
@pytest.mark.stores("sqlite", "mariadb", "redis")
def test_a_kept_link_that_raises_is_retried_and_the_links_before_it_are_not(project, journal):
    dispatch(chain(*WARM_UP, mark.job("before"), work.job("flaky", stumbles="error"), mark.job("after")))

    project.worker()

    journal.wait_for("ran", label="after")
    assert journal.labels() == ["before", "after"]
    assert [entry["attempt"] for entry in journal.entries("started")] == [1, 2]
    assert JobRecord.objects.exclude(successor_id=None).exists()
    project.wait_until_empty()


@pytest.mark.stores("postgresql")
@pytest.mark.parametrize(("how", "error"), [("crash", "JobCrashed"), ("timeout", "JobTimeout")])
def test_a_kept_link_is_blamed_for_its_own_crash_or_timeout(project, how, error):
    dispatch(chain(*WARM_UP, ends.options(timeout=0.3).job(how)))

    project.worker()

    failed = wait_until(FailedJob.objects.first)
    assert failed.name.endswith("ends")
    assert failed.exception_type.endswith(error)


@pytest.mark.stores("postgresql", "redis")
def test_a_kept_link_is_rescued_when_its_worker_dies(project, journal):
    project.configure(LEASE=1)
    dispatch(chain(mark.job("first"), held.job(), mark.job("last")))
    wait_until(lambda: project.driver.exchange([], ["default"], 1).messages)
    assert finish_first(project)  # This test is the worker that dies: it never renews or settles the message.
    journal.open_gate()

    worker = project.worker()

    journal.wait_for("ran", label="last")
    worker.signal(signal.SIGTERM)
    assert journal.labels() == ["last"]
    assert len(journal.labels("started")) == 1
    assert "lost them" not in worker.stderr


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("options", [{"queue": "other"}, {"priority": 1}, {"delay": 5}, {"max_crashes": 0}], ids=min)
def test_a_link_that_needs_a_message_of_its_own_is_not_kept(project, options):
    dispatch(chain(nothing.job(), nothing.options(**options).job()))

    assert finish_first(project) is None
    assert sum(sum(project.stats(queue)) for queue in ("default", "other")) == 2


@pytest.mark.stores("sqlite")
def test_a_kept_waiter_has_started_and_has_no_message(project):
    for number in range(2):
        nothing.options(concurrency=Concurrency(1)).dispatch(number)

    kept = finish_first(project)

    assert kept.veto is None
    assert records.read([kept.id])[0].state == RUNNING
    assert project.stats().ready == 1


@pytest.mark.stores("sqlite", "mariadb")
def test_a_kept_waiter_is_rescued_after_the_jobs_before_it_are_due_to_be_pruned(project):
    first, second, third = (nothing.options(concurrency=Concurrency(1)).dispatch(number) for number in range(3))
    project.driver.exchange([], ["default"], 1)
    finish(project, first.id, lender_id=first.id)
    finish(project, second.id, lender_id=first.id)
    JobRecord.objects.filter(state=SUCCEEDED).update(prune_at=0)

    prune_some()
    transact(lambda: finish_all([End(first.id, SUCCEEDED)]))  # The dead worker's message has come back.

    [message] = project.driver.exchange([], ["default"], 1).messages
    assert third.id in message.body


@pytest.mark.stores("postgresql")
def test_the_round_trips_of_a_link_and_of_a_limited_job(project):
    dispatch(chain([nothing.job()] * 3))
    assert round_trips(lambda: finish_first(project)) == 1 + 4  # The first is this test's own query.

    JobRecord.objects.all().delete()
    for number in range(3):
        nothing.options(concurrency=Concurrency(1)).dispatch(number)
    assert round_trips(lambda: finish_first(project)) == 1 + 7


@pytest.mark.stores("postgresql")
@pytest.mark.parametrize("kind", ["batch", "chains", "keys"])
def test_finishing_many_jobs_takes_as_many_round_trips_as_finishing_a_few(project, kind):
    def trips_for(count):
        JobRecord.objects.all().delete()
        limited = nothing.options(concurrency=Concurrency(1, key=lambda number: (count, number)))
        for number in range(count):
            if kind == "chains":
                dispatch(chain(nothing.job(), nothing.job()))
            elif kind == "keys":
                limited.dispatch(number)
                limited.dispatch(number)
        if kind == "batch":
            dispatch(batch([nothing.job()] * count))
        successes = [End(job_id, SUCCEEDED) for job_id in queued_ids()]
        return round_trips(lambda: transact(lambda: finish_all(successes)))

    assert trips_for(40) <= trips_for(3) + 1  # PostgreSQL is notified at most once in 5 ms.
