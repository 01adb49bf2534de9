"""The supervisor never waits on its output, a log handler, its health file or a signal receiver."""

import os
import signal
import threading
from functools import partial

import pytest

from django_jobs import dispatch_many
from django_jobs.models import FailedJob
from django_jobs.worker.reporting.background import Background
from tests.sample.jobs.basic import mark, nap, nothing
from tests.sample.jobs.outcomes import Scripted
from tests.support.servers import wait_until

pytestmark = pytest.mark.stores("sqlite")


def stuck_worker(project, what):
    """Start a worker without waiting for its first line, which a stuck stream may never let through."""
    project.configure(MODULES=["tests.sample.programs.stuck_supervisor"])
    return project.python("-m", "django", "queue_work", "--health-file", project.folder / "health", env={"STUCK": what})


@pytest.mark.parametrize("what", ["stdout", "log handler", "health file", "worker_stopping"])
def test_timeouts_and_sigterm_work_while_something_is_stuck(project, journal, what):
    dispatch_many([nothing.job(), nap.options(timeout=2, tries=1).job(600)])
    worker = stuck_worker(project, what)
    journal.wait_for("started")

    worker.signal(signal.SIGTERM)

    assert worker.wait(30) == 0
    assert journal.entries("stuck")
    assert FailedJob.objects.get().exception_type == "JobTimeout"


def test_failures_are_stored_and_jobs_run_while_nothing_reads_either_stream(project, journal):
    dispatch_many([nap.options(timeout=1, tries=2, backoff=0).job(600), Scripted(["fail"]), mark.job("last")])
    os.mkfifo(pipe := project.folder / "pipe")

    with open(os.open(pipe, os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0) as full:
        full.write(bytes(2**20))
        worker = project.python("-m", "django", "queue_work", prefix=["sh", "-c", f'exec "$@" > "{pipe}" 2>&1', "sh"])
        project.wait_until_empty(timeout=30)
        assert worker.stop() == 0

    assert "last" in journal.labels()
    assert set(FailedJob.objects.values_list("exception_type", flat=True)) == {"JobTimeout", "Fail"}


def test_sigterm_works_while_a_receiver_of_worker_started_is_stuck(project, journal):
    nap.dispatch(0)
    worker = stuck_worker(project, "worker_started")
    journal.wait_for("stuck")

    assert worker.stop() == 0
    assert journal.entries("started") == []


def test_calls_beyond_the_capacity_are_dropped_and_counted():
    reader_is_back, written, dropped = threading.Event(), [], []
    background = Background("test", 3, dropped.append)
    background.submit(reader_is_back.wait)
    for line in range(10):
        background.submit(partial(written.append, line))

    reader_is_back.set()
    wait_until(lambda: background.is_idle)
    background.close()

    assert written == [0, 1]
    assert dropped == [8]
    assert not background.thread.is_alive()
