"""A worker continues when something other than a job's own code hangs."""

import pytest
from django.db import transaction

from django_jobs.models import FailedJob, JobRecord
from tests.sample.jobs.basic import held, mark
from tests.support.servers import wait_until

SHORT_WAIT = """
from django_jobs.worker.pool import executors
executors._ANSWER_WITHIN = 3
"""
HANGS_AT_FIRST_BOOT = """
import time
from django_jobs.signals import executor_started
from django_jobs.worker.pool import executors
from tests.support.journal import Journal, record
executors._BOOT_WITHIN = 3

def boot(**_):
    record("boot")
    time.sleep(600 * (len(Journal.current().entries("boot")) == 1))

executor_started.connect(boot)
"""
FORKS = """
import multiprocessing, time
from django_jobs.signals import worker_started
from tests.support.journal import record

def idle():
    record("forked")
    time.sleep(600)

def fork(**_):
    multiprocessing.get_context("fork").Process(target=idle, daemon=True).start()

worker_started.connect(fork)
"""


@pytest.mark.stores("postgresql")
@pytest.mark.parametrize("threads", [1, 2])
def test_an_executor_that_hangs_before_its_job_starts_is_replaced_and_the_job_spends_no_try(project, journal, threads):
    ticket = held.options(track=True, tries=1, max_crashes=0).dispatch()
    journal.open_gate()

    with transaction.atomic():
        JobRecord.objects.select_for_update().get()
        worker = project.worker("--threads", threads, settings=project.with_module(SHORT_WAIT))
        worker.wait_for_output("stuck outside any job's code")

    ticket.wait(30)
    assert not FailedJob.objects.exists()


@pytest.mark.stores("sqlite")
def test_an_executor_that_hangs_at_its_start_is_replaced(project, journal):
    mark.dispatch()
    assert "has not started" in project.drain(settings=project.with_module(HANGS_AT_FIRST_BOOT)).stderr
    assert len(journal.entries("ran")) == 1


@pytest.mark.stores("sqlite")
def test_a_process_that_a_receiver_forks_does_not_keep_the_worker_from_stopping(project, journal):
    worker = project.worker(settings=project.with_module(FORKS))
    wait_until(lambda: journal.entries("forked"))
    assert worker.stop() == 0


SLOW_TO_LOAD = f"""{SHORT_WAIT}
import time
from django_jobs.core import loading
find = loading.definition_of
loading.definition_of = lambda stored: (time.sleep(4.5), find(stored))[1]
"""


@pytest.mark.stores("sqlite")
def test_code_that_is_slow_to_load_is_not_taken_for_a_hang(project, journal):
    mark.dispatch()
    assert project.drain(settings=project.with_module(SLOW_TO_LOAD)).stderr == ""
