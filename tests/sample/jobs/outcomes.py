"""Jobs that end in each of the ways that a job can."""

import asyncio
import os
from contextlib import contextmanager
from contextvars import ContextVar

from django.core.cache import caches
from django.db import connection, transaction
from django.dispatch import receiver
from django.utils import timezone, translation

from django_jobs import Fail, Job, Release, current_job, job, signals
from tests.sample.models import Note
from tests.support.journal import Journal, record

leftover = ContextVar("leftover", default=None)
tenant = ContextVar("tenant", default=None)


class TenantCarrier:
    scopes_keys = True

    def capture(self):
        return tenant.get()

    @contextmanager
    def restore(self, value):
        token = tenant.set(value)
        try:
            yield
        finally:
            tenant.reset(token)


def context_seen():
    return [translation.get_language(), timezone.get_current_timezone_name(), tenant.get()]


def runs_so_far():
    return len(Journal.current().entries("ran", id=current_job().id))


class Scripted(Job, backoff=0):
    """Takes one step on each run, and repeats the last."""

    steps: list[str]
    note: Note | None = None

    def handle(self):
        step = self.steps[min(runs_so_far(), len(self.steps) - 1)]
        record("ran", label=step, attempt=current_job().attempt, context_seen=context_seen())
        errors = {
            "raise": ValueError("no luck"),
            "key": KeyError("k"),
            "release": Release(),
            "release long": Release(600),
            "release badly": Release("soon"),
            "fail": Fail("gave up"),
            "nul": ValueError("\0\ud800"),
        }
        if step in errors:
            raise errors[step]

    def failed(self, error):
        record("hook", error=type(error).__name__, context_seen=context_seen())


@job
def make_a_mess():
    translation.activate("de")
    timezone.activate("Asia/Tokyo")
    leftover.set("mess")
    list(Note.objects.all())
    record("messed", cache=id(caches["default"]))


@job(tries=1)
def leave_transaction_open():
    transaction.atomic().__enter__()
    Note.objects.create(text="never committed")


@job
def turn_autocommit_off():
    transaction.set_autocommit(False)


@job(tries=1)
def inspect_state():
    state = [leftover.get(), len(connection.queries), connection.in_atomic_block, connection.get_autocommit()]
    record("state", state=state, context_seen=context_seen(), notes=Note.objects.count(), cache=id(caches["default"]))


@job(tries=1)
def read_then_write(note):
    with transaction.atomic():
        note.refresh_from_db()
        note.count += 1
        note.save()


@job(tries=1)
async def use_async_orm(text):
    await Note.objects.acreate(text=text)
    record("ran", label=text, loop=id(asyncio.get_running_loop()), context_seen=context_seen())


@job(tries=1)
async def raise_timeout_error():
    raise TimeoutError("upstream")


def outer(job, call_next):
    record("step", label="outer")
    return call_next()


async def middle(job, call_next):
    record("step", label="middle")
    return await call_next(job)


def inner(job, call_next):
    record("step", label="inner")
    return call_next()


@job(middleware=[middle])
async def wrapped():
    record("step", label="job")
    return 42


def backoff_by_attempt(attempt, error):
    record("backoff", attempt=attempt, error=type(error).__name__)
    return 0


if os.environ.get("RECORD_SIGNALS"):
    for name, signal in vars(signals).items():
        if name.startswith(("job_", "worker_", "executor_")):

            @receiver(signal, weak=False)
            def note_signal(sender, name=name, **details):
                record("signal", label=name, sender=getattr(sender, "__name__", None))
                raise RuntimeError("a receiver's error changes nothing")
