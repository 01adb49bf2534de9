"""The jobs. Every contender runs these same bodies."""

import asyncio
import time

from django.conf import settings

from benchmarks import contenders
from benchmarks.project.models import Customer
from benchmarks.tally import Tally

adapter = contenders.current()
tally = Tally(settings.HEAT["tally"])
# Stands in for large libraries or a model. Every page is written, so that all of it is resident.
ballast = b"x" * (200 * 2**20) if settings.HEAT["work"].startswith("large_memory") else b""


@adapter.declare(uses_orm=False)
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


if settings.HEAT["work"].startswith("async"):

    @adapter.declare_async()
    async def async_sleep(number):
        await asyncio.sleep(0.05)
        tally.record(number)


@adapter.declare(uses_orm=False)
def after_chord(number, results):
    tally.record(number)
