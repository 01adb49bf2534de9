"""Producers, with no worker running."""

import asyncio
import itertools
import statistics
import time
from functools import partial

from django.apps import apps
from django.conf import settings
from django.db import transaction

from benchmarks import contenders
from benchmarks.rows import PRODUCT
from benchmarks.work import work


@work("Dispatch in bulk")
def bulk(heat):
    return heat.call(produce, "dispatch_many", heat.job_count())


@work("Dispatch one at a time")
def single(heat):
    return heat.call(produce, "dispatch_each", heat.job_count())


@work("Dispatch one job in each transaction", name="transaction")
@work("Dispatch 1,000 jobs in a loop in each transaction", name="transaction_loop")
@work("Await adispatch, one at a time", name="adispatch")
def in_context(heat):
    return heat.call(produce_in_context, heat.scaled(500))


@work("Time that one dispatch adds to a transaction with one insert", "µs")
@work("The same, against Huey", "µs", name="added_time_huey")
def added_time(heat):
    return heat.call(time_added_to_a_transaction, heat.scaled(2000))


def time_added_to_a_transaction(count):
    """Blocks with and without a dispatch alternate. Each block's mean counts, so that occasional work is included."""
    customers, block = apps.get_model("project.Customer").objects, 250
    dispatch = partial(contenders.current().dispatch_each, contenders.job("noop"), [0])
    if settings.HEAT["contender"] != PRODUCT:
        dispatch = partial(transaction.on_commit, dispatch)

    def mean_time(action):
        start = time.perf_counter()
        for _ in range(block):
            with transaction.atomic():
                customers.create(pk=next(keys), name="Grace")
                action()
        return (time.perf_counter() - start) / block * 1e6

    keys = itertools.count(2)
    mean_time(dispatch)
    return statistics.median(mean_time(dispatch) - mean_time(lambda: None) for _ in range(max(1, count // block)))


def produce(method, count):
    dispatch, noop = getattr(contenders.current(), method), contenders.job("noop")
    return pace(lambda numbers: dispatch(noop, numbers), count)


def produce_in_context(count):
    noop = contenders.job("noop")

    def in_transactions_of(size):
        def dispatch(numbers):
            for start in numbers[::size]:
                with transaction.atomic():
                    contenders.current().dispatch_each(noop, numbers[start : start + size])

        return dispatch

    async def awaited(numbers):
        for number in numbers:
            await noop.adispatch(number)

    return {
        "transaction": pace(in_transactions_of(1), count),
        "transaction_loop": pace(in_transactions_of(1000), 4 * count),
        "adispatch": pace(lambda numbers: asyncio.run(awaited(numbers)), 2 * count),
    }


def pace(dispatch, count):
    dispatch(range(10))  # Connects, and loads whatever is lazy.
    start = time.perf_counter()
    dispatch(range(count))
    return count / (time.perf_counter() - start)
