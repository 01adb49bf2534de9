"""Procrastinate, through procrastinate.contrib.django."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.contenders.event_loop import as_coroutine

# It polls for jobs that are delayed or locked, by default once in five seconds.
_WORKER = "manage.py procrastinate worker --delete-jobs successful --fetch-job-polling-interval 0.1"
WORKERS = [f"{_WORKER} --concurrency 16"] * 2
# A worker with a free slot finds the lock taken, and sleeps until its next poll. With one slot it fetches at once.
WORKERS_BY_WORK = {"one_key": [f"{_WORKER} --concurrency 1"] * 2}
TRANSACTIONAL = True
RATES = {"postgres": {"drain": 650, "query": 500, "bulk": 20_000, "single": 3400, "one_key": 400}}


class Job(NamedTuple):
    task: object
    locks: Callable | None = None  # Returns the options for one job, given its number.


def settings(trial):
    return {"INSTALLED_APPS": ["procrastinate.contrib.django"]}


def declare(uses_orm, key=None, unique=False):
    from procrastinate.contrib.django import app

    def locks(number):
        return {"lock": key(number)} if key else {"queueing_lock": str(number)}

    def register(function):
        # It runs plain functions in threads itself.
        return Job(
            app.task(function if uses_orm else as_coroutine(function, uses_orm)), locks if key or unique else None
        )

    return register


def with_options(job, queue=None, delay=None):
    return Job(job.task.configure(queue=queue, schedule_at=delay))


def dispatch_each(job, numbers):
    for number in numbers:
        (job.task.configure(**job.locks(number)) if job.locks else job.task).defer(number=number)


def dispatch_many(job, numbers):
    if job.locks:  # The jobs of one bulk call would share their lock.
        dispatch_each(job, numbers)
        return
    for chunk in itertools.batched(numbers, 1000):
        job.task.batch_defer(*({"number": number} for number in chunk))
