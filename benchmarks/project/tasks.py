"""The jobs. Every contender runs these same bodies."""

import asyncio
import time
from functools import partial

from django.conf import settings

from benchmarks import contenders
from benchmarks.project.models import Customer
from benchmarks.tally import Tally

WORK = settings.TRIAL["work"]
RATE_LIMIT = 100_000
SLOW_EVERY = 100

# The options of `noop`, by work. Each contender's declare() turns them into its own.
OPTIONS = {
    "one_key": {"key": lambda number: "key"},  # One job of a key runs at a time.
    "many_keys": {"key": lambda number: f"key{number % 1000}"},
    "fair_one_key": {"fair_by": lambda number: "key"},  # The keys take turns.
    "fair_many_keys": {"fair_by": lambda number: f"key{number % 10_000}"},
    "unique": {"unique": True},
    "tracked": {"tracked": True},  # The job's outcome is stored.
    "rate_empty": {"rate": RATE_LIMIT},  # This many may start in an hour.
    "rate_full": {"rate": RATE_LIMIT},
}

adapter = contenders.current()
tally = Tally(settings.TRIAL["tally"])
# Stands in for large libraries or a model. Every page is written, so that all of it is resident.
ballast = b"x" * (200 * 2**20) if WORK.startswith("large_memory") else b""


@adapter.declare(uses_orm=False, **OPTIONS.get(WORK, {}))
def noop(number):
    tally.record(number)


@adapter.declare(uses_orm=False)
def idle(number):
    """Is not tallied."""


@adapter.declare(uses_orm=True)
def query(number):
    Customer.objects.get(pk=1)
    tally.record(number)


@adapter.declare(uses_orm=False)
def sleep(number):
    time.sleep(0.05)
    tally.record(number)


if WORK.startswith("async"):

    @adapter.declare_async()
    async def async_sleep(number):
        await asyncio.sleep(0.05)
        tally.record(number)


@adapter.declare(uses_orm=False)
def after_chord(number, results):
    tally.record(number)


@adapter.declare(uses_orm=False)
def carry(number, payload):
    tally.record(number)


@adapter.declare(uses_orm=True)
def read(number, customer):
    _load(customer)
    tally.record(number)


@adapter.declare(uses_orm=False)
def mixed(number):
    tally.record(number)
    time.sleep(0.001 if number % SLOW_EVERY else 2)


if WORK == "fair_wait":

    @adapter.declare(uses_orm=False, fair_by=lambda number: f"tenant{number}")
    def for_tenant(number):
        """All jobs of the large tenant have the number 0, and only the first of them is tallied."""
        if number or not tally.runs[0]:
            tally.record(number)
        time.sleep(0.001)


if WORK == "retries":

    @adapter.declare(uses_orm=False, retries=True)
    def fail_once(number):
        """Its tries are tallied as `number` and the one after."""
        if not tally.runs[number]:
            tally.record(number)
            raise ConnectionError("The service is down.")
        tally.record(number + 1)


if WORK == "site":

    @adapter.declare(uses_orm=True)
    def update(number, customer):
        _update(number, customer)

    @adapter.declare(uses_orm=True, key=lambda number: f"account{number % 101}")
    def update_in_turn(number, customer):
        _update(number, customer)


if WORK.startswith("insert"):

    @adapter.declare(uses_orm=True)
    def insert(number):
        Customer.objects.create(pk=number + 2, name=f"Customer {number}")
        tally.record(number)

    @adapter.declare_bulk(size=500)
    def insert_many(numbers):
        Customer.objects.bulk_create(Customer(pk=number + 2, name=f"Customer {number}") for number in numbers)
        for number in numbers:
            tally.record(number)


if WORK.startswith("workflow"):

    @adapter.declare_workflow
    def steps(flow, start, stop):
        for number in range(start, stop):
            flow.step("record", partial(tally.record, number))

    @adapter.declare_workflow
    def listen(flow, number):
        flow.step("before", partial(tally.record, number))
        flow.wait_for("event")
        flow.step("after", partial(tally.record, number + 1))

    @adapter.declare_workflow
    def hibernate(flow):
        flow.sleep("winter", 86400)


def _update(number, customer):
    customer = _load(customer)
    tally.record(number)
    customer.name = f"Customer {number}"
    customer.save(update_fields=["name"])


def _load(customer):
    return customer if isinstance(customer, Customer) else Customer.objects.get(pk=customer)
