import signal
from contextlib import contextmanager

import pytest
from django.db import connection, transaction

from django_jobs import batch, chain, dispatch
from django_jobs.db.access import get_dialect
from django_jobs.drivers.base import Outgoing
from django_jobs.lifecycle.outcome import End
from django_jobs.lifecycle.states import State
from django_jobs.lifecycle.transitions import finish
from django_jobs.models import Batch, JobRecord, QueuedJob
from tests.flows.conftest import callbacks, counts
from tests.sample.jobs.basic import held, mark, nothing
from tests.sample.jobs.flows import add_more
from tests.support.servers import wait_until


def wait_until_finished(project, flow):
    wait_until(lambda: not counts(flow)[-1], timeout=60, message="the flow to finish")
    for _ in range(2):  # Its callbacks may be on their way through the outbox.
        wait_until(lambda: not QueuedJob.objects.exists())
        project.wait_until_empty()


def test_counts_order_and_callbacks_hold_through_races_repeats_and_a_kill(project, journal, hand):
    project.configure(LEASE=2)
    with transaction.atomic():
        dispatch(batch([mark.job("rolled back")]))
        transaction.set_rollback(True)
    chains = (chain([mark.job(f"{number} {link}") for link in "abc"]) for number in range(30))
    inner = batch([add_more.job(5, "gate"), *chains], name="inner", **callbacks(mark))
    flow = dispatch(chain(inner, mark.job("next")))
    inner = Batch.objects.get(name="inner")
    project.driver.push([Outgoing("default", body) for body in list(project.driver.peek("default"))[2:12]])
    hand.run(hand.claim(2)[1])  # As a worker that dies between recording and acknowledging, with another in hand.

    doomed, _ = project.worker(), project.worker("--processes", 2)
    journal.wait_for("ran", 20)
    doomed.kill()
    journal.wait_for("added")
    for number in range(10):
        inner.add(mark.job(f"fed {number}"))
    journal.open_gate()
    wait_until_finished(project, flow)

    # A member's duplicate may run at any time. A callback's must not.
    ran = journal.labels()
    labels = [label for at, label in enumerate(ran) if label in ("then", "finally_", "next") or label not in ran[:at]]
    assert counts(inner) == (inner.total, 0, 0, 0)
    assert inner.total in (46, 51)  # The kill may repeat the member that adds.
    assert sorted(labels[-3:]) == ["finally_", "next", "then"]
    assert not {"then", "finally_", "next", "catch", "rolled back"} & set(labels[:-3])
    for number in range(30):
        firsts = [labels.index(f"{number} {link}") for link in "abc"]
        assert firsts == sorted(firsts)


@pytest.mark.needs("outwaits_silence")
def test_a_frozen_worker_neither_forks_a_chain_nor_counts_twice(project, journal):
    project.configure(LEASE=1)
    flow = dispatch(batch([chain(held.job(), mark.job("next"))], then=mark.job("then")))
    frozen = project.worker()
    journal.wait_for("started")
    project.freeze(frozen)
    journal.open_gate()
    project.configure(LEASE=5)
    project.worker()
    journal.wait_for("ran", label="then")

    frozen.signal(signal.SIGCONT, everyone=True)
    frozen.signal(signal.SIGTERM)
    frozen.wait()
    project.wait_until_empty()
    assert (journal.labels(), counts(flow)) == (["next", "then"], (1, 0, 0, 0))


def test_cancelling_under_busy_workers_ends_every_member(project, journal):
    chains = [chain(mark.job(), batch([nothing.job()] * 2), nothing.job()) for _ in range(100)]
    flow = dispatch(batch([held.job(), *chains], **callbacks(mark)))
    workers = [project.worker("--processes", 2), project.worker()]
    journal.wait_for("started")
    journal.wait_for("ran", 30)
    assert flow.cancel()
    journal.open_gate()
    wait_until_finished(project, flow)

    assert [label for label in journal.labels() if label] == ["finally_"]
    assert all(each.finished and not each.pending for each in Batch.objects.all())
    assert not any("deadlock" in worker.stderr.lower() for worker in workers)


@pytest.mark.stores("sqlite")
def test_a_success_that_cannot_be_recorded_holds_up_no_other(project, journal):
    stuck = dispatch(chain(mark.job("first"), mark.job("second")))
    JobRecord.objects.filter(position=1).update(connection="removed")
    dispatch(batch([nothing.job()] * 20, then=mark.job("then")))
    project.worker()
    journal.wait_for("ran", label="then")

    JobRecord.objects.filter(connection="removed").update(connection="database")
    wait_until_finished(project, stuck)
    assert journal.labels() == ["first", "then", "second"]


@pytest.mark.stores("postgresql", "mariadb", "sqlite")
def test_statements_on_a_freshly_filled_record_table_use_an_index(project, monkeypatch):
    monkeypatch.setattr("django_jobs.db.prepared.PREPARE_AFTER", -1)
    connection.close()
    table = JobRecord._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(f"ANALYZE {'TABLE ' * (project.store == 'mariadb')}{table}")
        dispatch(chain(batch(map(nothing.job, range(20_000))), nothing.job()))
        ids = list(JobRecord.objects.filter(state=State.QUEUED).exclude(connection="").values_list("id", flat=True))
    with get_dialect().transaction(brief=True), connection.cursor() as cursor:
        queries = []
        with connection.execute_wrapper(lambda execute, *query: queries.append(query[:2]) or execute(*query)):
            finish([End(job_id, State.SUCCEEDED) for job_id in ids[:500]])
            finish([End(ids[-1], State.FAILED)])
        statements = [(sql, values) for trip, values in queries for sql in trip.split(";") if table in sql]
        assert len(statements) >= 5
        for statement, values in statements:
            cursor.execute(f"EXPLAIN {'QUERY PLAN ' * (project.store == 'sqlite')}{statement}", values)
            plan = str(cursor.fetchall())
            assert not any(scan in plan for scan in ("Seq Scan", "'ALL'", "'index'", "SCAN ")), plan[:300]


@pytest.mark.stores("sqlite")
def test_a_success_that_this_worker_cannot_record_does_not_keep_it_from_stopping(project, journal):
    project.configure(LEASE=1, CONNECTIONS={"newer": {"DRIVER": "database"}})
    flow = dispatch(chain(mark.job("first"), mark.options(connection="newer").job("second")))

    old = project.manage("queue_work", "--max-jobs", 1, settings={"JOBS": {"LEASE": 1}})
    assert (old.wait(), "Could not record" in old.stderr) == (0, True)

    project.drain()
    project.drain("newer")
    flow.refresh_from_db()
    assert (flow.succeeded, journal.labels().count("second")) == (2, 1)


@contextmanager
def one_deadlock(after=0):
    deadlocks = [f"DO $$ BEGIN PERFORM pg_sleep({after}); RAISE deadlock_detected; END $$"]

    def deadlock_once(execute, sql, params, many, context):
        if deadlocks and sql.startswith('UPDATE "django_jobs_batch"'):
            sql, params = deadlocks.pop(), None
        return execute(sql, params, many, context)

    with connection.execute_wrapper(deadlock_once):
        yield
    assert not deadlocks


@pytest.mark.stores("postgresql")
@pytest.mark.parametrize("after", [0, 2.1], ids=["at once", "after a long wait"])
def test_adding_to_a_batch_rides_out_a_deadlock(project, after):
    flow = dispatch(batch([nothing.job()]))

    with one_deadlock(after):
        assert flow.add(nothing.job(number) for number in range(3)) == 3

    assert (flow.total, project.stats().ready) == (4, 4)


@pytest.mark.stores("postgresql")
def test_a_cancel_that_deadlocks_spares_the_callers_transaction(project):
    flow = dispatch(batch([nothing.job()]))

    with transaction.atomic(), one_deadlock():
        nothing.dispatch()
        assert flow.cancel()

    flow.refresh_from_db()
    assert (flow.cancelled, project.stats().ready) == (True, 2)
