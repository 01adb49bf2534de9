"""The supervisor never waits on its output, a log handler, its health file or a signal receiver."""

import signal
import threading
from functools import partial

import pytest

from django_jobs import dispatch_many
from django_jobs.models import FailedJob
from django_jobs.worker.reporting.background import Background
from tests.sample.jobs.basic import nap, nothing
from tests.support.servers import wait_until

pytestmark = pytest.mark.stores("sqlite")


def stuck_worker(project, what):
    project.configure(MODULES=["tests.sample.programs.stuck_supervisor"])
    return project.worker("--health-file", project.folder / "health", env={"STUCK": what})


@pytest.mark.parametrize("what", ["stdout", "log handler", "health file", "worker_stopping"])
def test_timeouts_and_sigterm_work_while_something_is_stuck(project, journal, what):
    dispatch_many([nothing.job(), nap.options(timeout=2, tries=1).job(600)])
    worker = stuck_worker(project, what)
    journal.wait_for("started")

    worker.signal(signal.SIGTERM)

    assert worker.wait(30) == 0
    assert journal.entries("stuck")
    assert FailedJob.objects.get().exception_type == "JobTimeout"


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
