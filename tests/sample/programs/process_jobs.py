"""Jobs that use or disturb the process that they run in."""

import asyncio
import atexit
import io
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import django
from django.conf import settings
from django.db import connection

from django_jobs import job
from tests.support.journal import Journal, record, wait_at_gate

IMPORTED_BY = os.getpid()
FOLDER = tempfile.TemporaryDirectory(dir=Journal.current().folder)
LOCKS = {"lock": threading.Lock(), "semaphore": threading.Semaphore()}
kept = []
if "queue_work" in sys.argv:
    atexit.register(record, "import hook", imported_by=IMPORTED_BY)


@job
def describe_process():
    record(
        "process",
        imported_by=IMPORTED_BY,
        has_folder=os.path.isdir(FOLDER.name),
        set_up_by=getattr(sys, "set_up_by", None),
        flavour=getattr(settings, "FLAVOUR", None),
        start_method=multiprocessing.get_start_method(),
    )


@job
def leave_work_for_the_exit():
    atexit.register(record, "job hook")
    threading.Timer(0.3, record, ["thread"]).start()
    kept.append((Journal.current().folder / "unclosed").open("w"))
    kept[-1].write("buffered")
    kept.append(ProcessPoolExecutor(1))
    record("pool", child=kept[-1].submit(os.getpid).result())


def backend_pid(_=None):
    with connection.cursor() as cursor:
        return cursor.execute("SELECT pg_backend_pid()").fetchone()[0]


@job
def query_here():
    record("session", session=backend_pid())


@job(tries=1)
def query_in_a_pool():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        record("pool sessions", sessions=pool.map(backend_pid, range(20)))


@job(tries=1)
def query_in_a_new_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), initializer=django.setup) as pool:
        record("pool sessions", sessions=[pool.submit(backend_pid).result()])


@job
def print_and_wait():
    print("half way")
    wait_at_gate("gate")


@job(tries=1, timeout=1.5)
def debug_then_hang():
    answer = 6 * 7
    breakpoint()
    record("continued", answer=answer)
    time.sleep(600)


def _move_to_a_deleted_folder():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)


MESSES = {
    "directory": _move_to_a_deleted_folder,
    "umask": lambda: os.umask(0o777),
    "alarm": lambda: signal.alarm(100),
    "socket timeout": lambda: socket.setdefaulttimeout(50),
    "replaced stdout": lambda: setattr(sys, "stdout", io.StringIO()),
    "closed stdout": lambda: sys.stdout.close(),
    "closed loop": lambda: asyncio.run(asyncio.sleep(0)),
    "running loop": lambda: asyncio._set_running_loop(asyncio.new_event_loop()),  # As Playwright's sync API does.
    "signal handler": lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    "start method": lambda: multiprocessing.set_start_method("spawn"),
}


@job(tries=1)
def make_a_mess(name):
    MESSES[name]()
    raise ValueError(name)  # Its failure must be stored despite the mess.


@job(tries=1)
def describe_state():
    umask = os.umask(0)
    os.umask(umask)
    if sys.version_info < (3, 14) and threading.current_thread() is threading.main_thread():
        asyncio.get_event_loop()
    print("state described")
    state = [os.getcwd(), umask, signal.alarm(0), socket.getdefaulttimeout(), signal.getsignal(signal.SIGCHLD)]
    record("state", state=[*state, multiprocessing.get_start_method()])


@job(tries=1)
def use_a_temporary_table():
    with connection.cursor() as cursor:
        cursor.execute("CREATE TEMPORARY TABLE scratch (number integer)")
    record("finished")


@job
def note_connection():
    connection.ensure_connection()
    kept.append(connection.connection)
    record("connection", id=id(connection.connection))


@job(tries=1)
def patch_with_gevent():
    from gevent import monkey

    monkey.patch_all(thread=False, select=False)  # As `import grequests` does.


@job
def leak_the_lock(kind):
    LOCKS[kind].acquire()


@job(tries=1, timeout=1)
def take_the_lock(kind, times):
    record("started", label=times)
    for _ in range(times):
        LOCKS[kind].acquire()
    LOCKS[kind].release()
    record("finished", label=times)


@job
def leave_an_orphan():
    record("orphan", status=os.system("sleep 0.05 &"))


@job
def covered():
    return "this line is measured"
