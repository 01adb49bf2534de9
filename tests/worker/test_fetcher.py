"""Races with a claim that is in progress. The tests pause that claim."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from django_jobs.worker.fetcher import Fetcher
from tests.sample.jobs.basic import mark
from tests.support.servers import wait_until

pytestmark = pytest.mark.stores("postgresql", "redis")


@pytest.fixture
def paused_claim(project, monkeypatch):
    """An idle fetcher has claimed a job in the store, and does not know it until the gate opens."""
    driver, claimed, gate = project.driver, threading.Event(), threading.Event()
    exchange = driver.exchange

    def gated(*arguments):
        claim = exchange(*arguments)
        if claim.messages:
            claimed.set()
            gate.wait(30)
        return claim

    monkeypatch.setattr(driver, "exchange", gated)
    fetcher = Fetcher(driver, ["default"], poll=1, wake=lambda: None)
    fetcher.set_demand(1)
    fetcher.start(join_on_close=True)
    wait_until(lambda: fetcher.is_drained)
    mark.dispatch()
    assert claimed.wait(30)
    yield fetcher, gate
    gate.set()
    fetcher.close(30)


def test_a_fetcher_may_have_a_job_while_it_claims(paused_claim):
    fetcher, _ = paused_claim

    assert fetcher.leased_count == 0
    assert not fetcher.has_no_jobs


def test_a_fetcher_that_closes_during_a_claim_requeues_the_job(project, paused_claim):
    fetcher, gate = paused_claim

    with ThreadPoolExecutor() as threads:
        leased = threads.submit(fetcher.close, 30)
        wait_until(lambda: fetcher._is_closing)
        gate.set()

    assert leased.result() == 0
    assert project.stats() == (1, 0, 0)


def test_a_claim_is_requeued_if_the_waiting_jobs_were_requeued_during_it(project, paused_claim, monkeypatch):
    fetcher, gate = paused_claim
    monkeypatch.setattr("django_jobs.worker.fetcher.REQUEUE_AFTER", 600)
    fetcher.serve_only([])

    gate.set()

    wait_until(lambda: project.stats() == (1, 0, 0))
    assert fetcher.take(len) == []


@pytest.mark.stores("sqlite", "postgresql", "redis")
def test_a_worker_under_call_command_leaves_no_thread_running(project):
    script = project.script(
        "import threading\n"
        "from django.core.management import call_command\n"
        "call_command('queue_work', '--stop-when-empty', verbosity=0)\n"
        "print([thread.name for thread in threading.enumerate()])"
    )

    assert (script.wait(), script.stdout) == (0, "['MainThread']\n")
