"""Taskiq, on its Redis list broker, which acknowledges nothing. It has no Django integration."""

import asyncio
import functools
import itertools

import django
from django.conf import settings as project_settings

from benchmarks.contenders.event_loop import as_coroutine, blocking

WORKERS = [f"-m taskiq worker {__name__}:worker --workers 2 --log-level WARNING --no-parse"]
RATES = {"redis": {"drain": 8500, "query": 2100, "bulk": 8500, "single": 9000}}


def settings(trial):
    return {}


@functools.cache
def broker():
    from taskiq_redis import ListQueueBroker

    return ListQueueBroker(project_settings.TRIAL["redis_url"])


def worker():
    django.setup()
    return broker()


def declare(uses_orm):
    return lambda function: broker().task(as_coroutine(function, uses_orm))


@blocking
async def dispatch_each(job, numbers):
    for number in numbers:
        await job.kiq(number)


@blocking
async def dispatch_many(job, numbers):
    # It has no bulk call, so overlap the round trips.
    for chunk in itertools.batched(numbers, 50):
        await asyncio.gather(*map(job.kiq, chunk))
