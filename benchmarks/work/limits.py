"""Jobs that have records: limited, unique and tracked ones."""

import time

from django.db import connection

from benchmarks import contenders
from benchmarks.work import work
from benchmarks.work.draining import drain, fill, rate

WAITERS = 100_000
TURNS = 150


# benchmarks/project/tasks.py gives `noop` the options for each of these.
@work("Pass jobs through one key, one at a time")
def one_key(trial):
    return drain_no_ops(trial)


@work("Drain jobs limited over 1,000 keys, one at a time for each")
def many_keys(trial):
    return drain_no_ops(trial)


@work("Drain unique jobs")
def unique(trial):
    return drain_no_ops(trial)


@work("Drain tracked jobs", short_title="tracked jobs")
def tracked(trial):
    return drain_no_ops(trial)


@work("Drain jobs under an unused rate limit of 100,000 an hour", short_title="an unused limit")
def rate_empty(trial):
    return drain_no_ops(trial)


@work("Drain jobs under a nearly full rate limit of 100,000 an hour")
def rate_full(trial):
    count = trial.job_count("rate_empty")
    trial.call(fill, 1, "noop")
    trial.start_workers()
    trial.wait_for_jobs()
    trial.stop_workers()
    trial.call(copy_start, count)
    return drain_no_ops(trial, count)


def drain_no_ops(trial, count=None):
    return drain(trial, count or trial.job_count(), fill, "noop", seconds=1.5)


def copy_start(room):
    """Copy the limit's one recorded start until only `room` more jobs may start. Running the jobs would be slow."""
    from benchmarks.project.tasks import RATE_LIMIT
    from django_jobs.models import Hold

    quote, table = connection.ops.quote_name, Hold._meta.db_table
    columns = ", ".join(quote(field.column) for field in Hold._meta.fields if field.name not in ("id", "rank"))
    rank, starts = quote("rank"), Hold.objects.get(state=Hold.State.SPENT).rank
    with connection.cursor() as cursor:
        while (copies := min(starts, RATE_LIMIT - room - starts)) > 0:
            cursor.execute(
                f"INSERT INTO {table} ({rank}, {columns}) "
                f"SELECT {rank} + %s, {columns} FROM {table} WHERE {rank} <= %s",
                [starts, copies],
            )
            starts += copies


@work("Dispatch 100,000 jobs to one limited key", name="limited_fill")
@work("Pass jobs through Concurrency(1), with 100,000 waiting", name="limited_turns")
@work("Drain no-op jobs beside 100,000 that wait on one busy key", "% of the usual rate", more_is_better=True)
def limited_key(trial):
    count = trial.job_count("drain")
    usual = drain(trial, count, fill, "noop")
    trial.stop_workers()
    trial.expect(TURNS)
    filled = trial.call(fill_key, trial.scaled(WAITERS))
    trial.start_workers()
    trial.wait_for_jobs()
    turns = rate(sorted(trial.tally.times[:TURNS])[10:])
    trial.stop_workers()
    beside = drain(trial, count, fill, "noop")
    return {"limited_fill": filled, "limited_turns": turns, "limited_key": 100 * beside / usual}


def fill_key(waiters):
    from django_jobs import Concurrency

    # With priority, so that they keep taking turns during a drain.
    options = {"concurrency": Concurrency(1, name="key"), "priority": 1}
    fill(TURNS, "noop", options)
    start = time.perf_counter()
    contenders.current().dispatch_many(contenders.job("idle").options(**options), range(waiters))
    return waiters / (time.perf_counter() - start)
