"""A schedule whose user code blocks in the supervisor. SLOW_PART says which part does."""

import os
import threading

from django_jobs import Concurrency, job, schedule
from django_jobs.signals import job_dispatched
from tests.support.journal import record, wait_at_gate


def block(part):
    if part == os.environ["SLOW_PART"] and threading.current_thread() is not threading.main_thread():
        record("blocked")
        wait_at_gate("user code")
    return part


@job(concurrency=Concurrency(1, key=lambda: block("key")))
def scheduled():
    record("scheduled")


job_dispatched.connect(lambda **_: block("receiver"), weak=False)
schedule(scheduled, every=1, name="slow")
