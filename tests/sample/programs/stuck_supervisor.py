"""Makes one piece of the project's code hang in the supervisor. The variable STUCK says which."""

import logging
import os
import sys
import threading

from django_jobs import signals
from django_jobs.worker import supervisor
from django_jobs.worker.reporting.health import HealthFile
from tests.support.journal import record

supervisor._RECEIVER_WAIT = 1


def hang(*args, **kwargs):
    record("stuck")
    threading.Event().wait()


def fill_stdout(**kwargs):
    _, writer = os.pipe()  # Nothing reads it.
    os.dup2(writer, sys.stdout.fileno())
    os.set_blocking(writer, False)
    os.write(writer, bytes(2**20))
    os.set_blocking(writer, True)
    record("stuck")


def add_hanging_handler(**kwargs):
    handler = logging.Handler()
    handler.emit = hang
    logging.getLogger("django_jobs.worker").addHandler(handler)
    logging.getLogger("django_jobs.worker").setLevel(logging.INFO)


def hang_the_disk(**kwargs):
    HealthFile._write = hang


match os.environ["STUCK"]:
    case "stdout":
        signals.worker_started.connect(fill_stdout)
    case "log handler":
        signals.worker_started.connect(add_hanging_handler)
    case "health file":
        signals.worker_started.connect(hang_the_disk)
    case name:
        getattr(signals, name).connect(hang)
