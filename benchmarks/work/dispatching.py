"""Producers, with no worker running."""

import asyncio
import itertools
import statistics
import time
from functools import partial

from django.apps import apps
from django.db import transaction

from benchmarks import contenders
from benchmarks.rows import PRODUCT
from benchmarks.work import work


@work("Dispatch in bulk")
def bulk(trial):
    return trial.call(produce, "dispatch_many", trial.job_count())


@work("Dispatch one at a time")
def single(trial):
    return trial.call(produce, "dispatch_each", trial.job_count())


@work("Dispatch one job in each transaction", name="transaction")
@work("Dispatch 1,000 jobs in a loop in each transaction", name="transaction_loop")
def in_context(trial):
    return trial.call(produce_in_context, trial.scaled(500))


@work("Await a dispatch, one at a time")
def adispatch(trial):
    # The peers of this row are async, so their ordinary dispatch is awaited.
    count = trial.scaled(3000)
    return trial.call(produce_awaited, count) if trial.name == PRODUCT else trial.call(produce, "dispatch_each", count)


@work("Time that a dispatch adds to a transaction, which has one insert", "µs")
def added_time(trial):
    return trial.call(time_added_to_a_transaction, trial.scaled(1000))


def time_added_to_a_transaction(count):
    """Blocks with and without a dispatch alternate. Each block's mean counts, so that occasional work is included."""
    customers, block = apps.get_model("project.Customer").objects, 200
    dispatch = partial(contenders.with_commit, contenders.current().dispatch_each, contenders.job("noop"), [0])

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
    return dispatch_rate(lambda numbers: dispatch(noop, numbers), count)


def produce_in_context(count):
    noop = contenders.job("noop")

    def in_transactions_of(size):
        def dispatch(numbers):
            for start in numbers[::size]:
                with transaction.atomic():
                    contenders.with_commit(contenders.current().dispatch_each, noop, numbers[start : start + size])

        return dispatch

    return {
        "transaction": dispatch_rate(in_transactions_of(1), count),
        "transaction_loop": dispatch_rate(in_transactions_of(1000), 4 * count),
    }


def produce_awaited(count):
    noop = contenders.job("noop")

    async def dispatch(numbers):
        for number in numbers:
            await noop.adispatch(number)

    return dispatch_rate(lambda numbers: asyncio.run(dispatch(numbers)), count)


def dispatch_rate(dispatch, count):
    dispatch(range(10))  # Connects, and loads whatever is lazy.
    start = time.perf_counter()
    dispatch(range(count))
    return count / (time.perf_counter() - start)
