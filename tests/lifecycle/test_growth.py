"""The work that one job's features do does not grow with the rows of other jobs."""

import secrets
from datetime import timedelta

import pytest
from django.db import connection

from django_jobs import Concurrency, Debounce, RateLimit, batch, chain, dispatch
from django_jobs.models import (
    Batch,
    FailedJob,
    Hold,
    JobRecord,
    ScheduleState,
    StoredSchedule,
    WorkflowEvent,
    WorkflowStep,
)
from django_jobs.testing import fake
from tests.sample.jobs import workflows
from tests.sample.jobs.basic import mark
from tests.sample.models import Note
from tests.scheduling.reports import report

ROWS = 5000
UNIQUE_COLUMNS = {
    Batch: ["id", "root_id"],
    FailedJob: ["job_id"],
    Hold: ["key", "job_id"],
    JobRecord: ["id", "batch_id"],
    ScheduleState: ["key", "stored_id"],
    WorkflowEvent: ["workflow_id"],
    WorkflowStep: ["workflow_id", "child_id", "waiter_id"],
}


def sql(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


def add_copies(model):
    """Copy the table's last row, as if other jobs had stored it."""
    table = model._meta.db_table
    columns = [field.column for field in model._meta.fields if field is not model._meta.auto_field]
    values = ["copy_number + 1000" if name in UNIQUE_COLUMNS[model] else f'"{name}"' for name in columns]
    sql(
        f"""INSERT INTO {table} ("{'", "'.join(columns)}") SELECT {", ".join(values)}
        FROM (SELECT * FROM {table} ORDER BY ctid DESC LIMIT 1) AS last, generate_series(1, {ROWS}) AS copy_number"""
    )
    assert model.objects.count() > ROWS


def rows_read():
    sql("SELECT pg_stat_force_next_flush()")
    return dict(sql("SELECT relname, seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE idx_scan >= 0"))


@pytest.mark.stores("postgresql")
def test_features_read_few_rows_of_large_tables(project, servers, journal, monkeypatch):
    project.use_database(servers.shared("postgresql").create_database(f"growth_{secrets.token_hex(4)}"))
    monkeypatch.setattr(workflows, "broken", {"fails"})
    with fake() as queue:
        StoredSchedule.objects.create(name="often", job=report, every=timedelta(seconds=10))
        workflows.child.options(track=True).dispatch("fails")
        dispatch(batch([mark.job("member")]))
        queue.drain(raises=ValueError)
        ticket = workflows.order.dispatch(Note.objects.create())
        ticket.send("unused")
        queue.travel(seconds=10, drain=True)
        debounced = mark.options(debounce=Debounce(1))
        debounced.dispatch("debounced")
        debounced.dispatch("debounced")
        for model in UNIQUE_COLUMNS:
            add_copies(model)
        sql("ANALYZE")
        before = rows_read()

        ticket.send("approved", "yes")
        undone = workflows.order.dispatch(Note.objects.create())
        limited = mark.options(concurrency=Concurrency(1, ordered=True), rate_limit=RateLimit(5, per=1), unique=True)
        dispatch(chain(limited.job("first"), batch([limited.job("second"), limited.job("third")])))
        queue.travel(seconds=10, drain=True)
        undone.cancel()
        queue.drain()

        read = {table: count - before[table] for table, count in rows_read().items()}
    assert ticket.result == ["yes", "pdf", [0, 1, 2]]
    assert {"debounced", "third", "undo charge"} <= set(journal.labels())
    assert {table: count for table, count in read.items() if count >= ROWS} == {}
