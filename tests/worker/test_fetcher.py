"""Races around a claim that is under way, which is held there by a gate."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from django_jobs.worker.fetcher import Fetcher
from tests.sample.jobs.basic import mark
from tests.support.servers import wait_until

pytestmark = pytest.mark.stores("postgresql", "redis")


@pytest.fixture
def held_claim(project, monkeypatch):
    """An idle fetcher has claimed a job in the store, and does not know it until the gate opens."""
    driver, claimed, gate = project.driver, threading.Event(), threading.Event()
    exchange = driver.exchange

    def gated(*terms):
        claim = exchange(*terms)
        if claim.messages:
            claimed.set()
            gate.wait(30)
        return claim

    monkeypatch.setattr(driver, "exchange", gated)
    fetcher = Fetcher(driver, ["default"], poll=1, wake=lambda: None)
    fetcher.want(1)
    fetcher.start(must_leave_no_thread=True)
    wait_until(lambda: fetcher.came_up_short)
    mark.dispatch()
    assert claimed.wait(30)
    yield fetcher, gate
    gate.set()
    fetcher.close(30)


def test_a_feed_is_not_empty_handed_while_it_claims(held_claim):
    fetcher, _ = held_claim

    assert (fetcher.unsettled, fetcher.is_empty_handed) == (0, False)


def test_a_feed_that_closes_meanwhile_gives_the_job_back(project, held_claim):
    fetcher, gate = held_claim

    with ThreadPoolExecutor() as threads:
        unsettled = threads.submit(fetcher.close, 30)
        wait_until(lambda: fetcher._is_closing)
        gate.set()

    assert (unsettled.result(), project.stats()) == (0, (1, 0, 0))


def test_a_claim_goes_back_with_whatever_was_given_back_meanwhile(project, held_claim, monkeypatch):
    fetcher, gate = held_claim
    monkeypatch.setattr("django_jobs.worker.fetcher.GIVE_BACK_AFTER", 600)
    fetcher.serve_only([])

    gate.set()

    wait_until(lambda: project.stats() == (1, 0, 0))
    assert fetcher.take(len) == []


@pytest.mark.stores("sqlite", "postgresql", "redis")
def test_a_worker_that_returns_leaves_no_thread_for_the_next_to_fork_beside(project):
    script = project.script(
        "import threading\n"
        "from django.core.management import call_command\n"
        "call_command('queue_work', '--stop-when-empty', verbosity=0)\n"
        "print([thread.name for thread in threading.enumerate()])"
    )

    assert (script.wait(), script.stdout) == (0, "['MainThread']\n")
