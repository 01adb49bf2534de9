"""Bulk jobs."""

import os
import time

from django.utils import translation

from django_jobs import Fail, Release, Skip, bulk_job, current_job, workflow
from tests.sample.jobs.outcomes import tenant
from tests.sample.models import Note
from tests.support.journal import record, wait_at_gate

broken = set()  # A call with one of these items raises.
released = set()


def handle(items):
    record("call", items=items, attempt=current_job().attempt, language=translation.get_language(), tenant=tenant.get())
    if broken.intersection(items):
        raise ValueError("A bad item.")
    if released.intersection(items):
        released.clear()
        raise Release(5)
    for error in (Fail, Skip):
        if error.__name__ in items:
            raise error
    if "crash" in items:
        os._exit(1)
    if "hang" in items:
        time.sleep(600)
    if "gate" in items:
        wait_at_gate("gate")
    for item in items:
        record("ran", label=item)


@bulk_job(size=4, wait=10, tries=2, backoff=1)
def by_four(items):
    handle(items)


@by_four.on_failure
def by_four_failed(error, items):
    record("failed", label=items)


@bulk_job(size=50, wait=0.2)
def by_fifty(items):
    handle(items)


@bulk_job(size=4, wait=3600)
def only_when_full(items):
    handle(items)


@bulk_job(size=1000)
def by_thousand(items):
    record("call", items=items)


@bulk_job(size=4, wait=10, key=lambda word: word[0])
def by_letter(words):
    handle(words)


@bulk_job(size=4, wait=10)
async def in_async(items):
    record("call", items=items)
    return "ignored"


@bulk_job(size=4, wait=10)
def read_notes(pairs):
    record("call", items=[pair["note"].text for pair in pairs])


@bulk_job(size=4, wait=10, atomic=True, tries=1)
def write_notes(texts):
    for text in texts:
        Note.objects.create(text=text)
        if text == "bad":
            raise ValueError("A bad item.")


@workflow
def gather_children(flow, count):
    return flow.map("items", (by_four.job(number) for number in range(count)))
