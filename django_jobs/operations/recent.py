"""Writes, reads and prunes the recent history of runs."""

import os
from functools import partial
from typing import Any

from django.db.models import Max, QuerySet, Sum

from django_jobs.conf import get_settings
from django_jobs.core import envelope
from django_jobs.core.attempt import worker_name
from django_jobs.db import sql
from django_jobs.db.access import store_now, transact, translate_errors
from django_jobs.exceptions import UnreadableEnvelope
from django_jobs.metrics.sampling import Run, Sampler
from django_jobs.models import JobRun, Worker
from django_jobs.models.paging import PAGE
from django_jobs.operations.arguments import model_arguments, readable, shown_subjects
from django_jobs.private_apis import delete_without_signals

WRITE_EVERY = 2
MOST_ROWS = 100_000


class HistoryWriter:
    def __init__(self, connection: str) -> None:
        self.sampler = Sampler()
        self._connection = connection

    def write(self) -> None:
        """Store the sampled runs in one statement. Makes no query if no job has run."""
        runs, left_out = self.sampler.take()
        try:
            worker = worker_name(os.getpid())
            if rows := [row for run in runs if (row := _row(run, self._connection, worker))]:
                rows[-1]["left_out"] = left_out
                transact(partial(sql.insert, JobRun._meta.db_table, rows))
        except Exception:
            self.sampler.lose(len(runs) + left_out)
            raise
        if not rows:
            self.sampler.lose(left_out)
            return
        with translate_errors():
            self.sampler.workers = max(1, Worker.objects.filter(alive_until__gt=store_now()).count())


def add_cancellation(connection: str, queue: str, body: str) -> None:
    """Record that a waiting job was cancelled, so that it keeps its page. The row has no worker, since nothing ran."""
    run = Run(queue, body, "cancelled", "", envelope.timestamp(), 0)
    if get_settings().history and (row := _row(run, connection, worker="")):
        transact(partial(sql.insert, JobRun._meta.db_table, [row]), urgent=True, savepoint=True)


def _row(run: Run, connection: str, worker: str) -> dict[str, Any] | None:
    try:
        stored = envelope.loads(run.body)
    except UnreadableEnvelope:
        return None  # It is a failed job now, under another id.
    name, detail = envelope.printable(stored["job"])[:255], envelope.printable(run.detail)[:255]
    words, subjects = [name, run.queue, detail], {}
    if '["model",' in run.body and (subjects := model_arguments(stored)):
        words += (f"{argument}={text}" for argument, text in readable(subjects))
        words += (f"#{each.digest}" for found in shown_subjects(subjects).values() for each in found)
    return {
        "job_id": stored["id"],
        "name": name,
        "connection": connection,
        "queue": run.queue,
        "parent_id": stored.get("parent", ""),
        "attempt": len(stored.get("errors", ())) + 1,
        "worker": worker,
        "outcome": run.outcome,
        "detail": detail,
        "due_at": stored.get("due_again", stored["due"]),
        "finished_at": run.finished_at,
        "seconds": run.seconds,
        "subjects": envelope.compact_json(subjects) if subjects else "",
        "search_text": envelope.printable(" ".join(words)).casefold(),
        "left_out": 0,
    }


def recent_runs() -> QuerySet[JobRun]:
    return JobRun.objects.filter(finished_at__gt=envelope.timestamp(-get_settings().history))


def sampling() -> tuple[int, int | None]:
    """Return how many runs the history has left out, and when it last left one out."""
    found = recent_runs().filter(left_out__gt=0).aggregate(count=Sum("left_out"), at=Max("finished_at"))
    return found["count"] or 0, found["at"]


def prune() -> bool:
    """Delete a page of the runs that are too old or too many. Return whether there may be more."""
    with translate_errors():
        rows = JobRun.objects.order_by("id").values_list("id", "finished_at")
        if not (oldest := list(rows[:PAGE])):
            return False
        last_id, too_old = (rows.last() or oldest[-1])[0], envelope.timestamp(-get_settings().history)
    if ids := [row_id for row_id, at in oldest if at <= too_old or row_id <= last_id - MOST_ROWS]:
        transact(partial(delete_without_signals, JobRun.objects.filter(id__in=ids)))
    return len(ids) > PAGE // 2
