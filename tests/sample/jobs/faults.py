"""Jobs that hang, crash or misbehave."""

import asyncio
import cProfile
import ctypes
import os
import select
import signal
import socket
import subprocess
import sys
import time

from django.db import connection, transaction

from django_jobs import Job, Release, current_job, job
from tests.sample.models import Note
from tests.support.journal import record, wait_at_gate


def hold_the_gil(seconds):
    """One native call that neither releases the GIL nor stops for a signal."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})
    ctypes.PyDLL(None).usleep(int(seconds * 1e6))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGUSR2})


def _read_a_silent_socket():
    ours, _theirs = socket.socketpair()
    ours.recv(1)


def _run_a_slow_query():
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
    with connection.cursor() as cursor:
        cursor.execute({"sqlite": endless, "mysql": "SELECT SLEEP(600)"}.get(connection.vendor, "SELECT pg_sleep(600)"))


def _catch(kind):
    while True:
        try:
            time.sleep(600)
        except kind:
            continue


def _swallow_and_return():
    try:
        time.sleep(600)
    except BaseException:
        return


def _leave_a_child():
    record("child", child=subprocess.Popen(["sleep", "600"]).pid)
    time.sleep(600)


def _spin():
    while True:
        pass


HANGS = {
    "sleep": lambda: time.sleep(600),
    "socket": _read_a_silent_socket,
    "query": _run_a_slow_query,
    "native": lambda: hold_the_gil(600),
    "catches Exception": lambda: _catch(Exception),
    "catches everything": lambda: _catch(BaseException),
    "swallows and returns": _swallow_and_return,
    "child": _leave_a_child,
    "spin": _spin,
}
DEATHS = {
    "segfault": lambda: ctypes.string_at(0),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exit": lambda: os._exit(7),
}


class Hang(Job, timeout=2.5, tries=1, backoff=0):
    how: str

    def handle(self):
        record("started", label=self.how)
        HANGS[self.how]()

    def failed(self, error):
        record("hook", label=self.how, error=type(error).__name__)


@job(timeout=2.5, tries=1)
async def hang_async():
    try:
        await asyncio.sleep(600)
    finally:
        record("unwound")


@job(timeout=2.5, tries=1)
def clean_up_slowly(label, gate):
    try:
        time.sleep(600)
    finally:
        record("cleaning", label=label)
        wait_at_gate(gate)
        record("cleaned", label=label)


class Die(Job, tries=None):
    how: str
    after: str | None = None

    def handle(self):
        record("started", label=self.how, attempt=current_job().attempt)
        if self.after:
            wait_at_gate(self.after)
        DEATHS[self.how]()

    def failed(self, error):
        record("hook", label=self.how, error=type(error).__name__)


class DieInHook(Job, tries=1):
    def handle(self):
        record("started", label="die in hook")
        raise ValueError

    def failed(self, error):
        record("hook", label="die in hook", error=repr(error))
        os._exit(1)


class WaitInHook(Job, tries=1):
    def handle(self):
        record("started")
        raise ValueError("no stock")

    def failed(self, error):
        record("hook started")
        wait_at_gate("hook")
        record("hook", error=repr(error))


@job(tries=1)
def call_exit():
    sys.exit(3)


@job(timeout=None)
def occupy(how, seconds):
    record("started", label=how)
    if how == "gil":
        hold_the_gil(seconds)
    elif how == "transaction":
        with transaction.atomic():
            Note.objects.create()
            time.sleep(seconds)
    else:
        select.select([], [], [], seconds)  # time.sleep() fails under libfaketime.
    record("finished", label=how)


@job(tries=1)
def fail_at_gate(gate, fail_in):
    """Fails in the first process that runs it, and succeeds in any other."""
    record("started")
    if fail_in.startswith(os.environ.get("WORKER_NAME", "?")):
        wait_at_gate(gate)
        raise ValueError
    record("finished")


@job(timeout=None)
def wind_up_when_stopping():
    record("started")
    while not current_job().stopping:
        time.sleep(0.01)
    raise Release


@job
def grow(mebibytes):
    globals().setdefault("_leak", []).append(b"x" * (mebibytes << 20))
    time.sleep(0.15)  # Memory is looked at after a batch, which only quick jobs share.
    record("ran", label=mebibytes)


async def pass_through(job, call_next):
    return await call_next()


@job(timeout=2, tries=1, middleware=[pass_through])
def hang_behind_async_middleware():
    try:
        time.sleep(600)
    finally:
        record("unwound")


@job(timeout=2, tries=1)
def spin_and_profile_the_hook():
    record("started", label="spin")
    _spin()


@spin_and_profile_the_hook.on_failure
def _profile(error):
    cProfile.Profile().runcall(record, "hook")
