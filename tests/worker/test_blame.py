"""Which job is blamed when an executor dies."""

import pytest

from django_jobs.execution.history import History
from django_jobs.worker.ipc.protocol import Reason
from django_jobs.worker.pool.blame import Evidence, Requeue, blame

DIED = Evidence(History(), ran_for=2.5, death="killed by SIGSEGV")
KILLED = DIED._replace(death=None)
TIMED_OUT = KILLED._replace(stop_reason=Reason.TIMEOUT)
EARLIER_FAULTS = [History(1, death="exit status 7"), History(1, timed_out=True)]


def test_a_job_that_was_alone_is_blamed_for_a_death():
    assert blame(DIED) == History(0, death="killed by SIGSEGV", ran_for=2.5)


def test_a_job_that_was_not_alone_at_a_death_runs_again_isolated():
    assert blame(DIED._replace(was_alone=False)) is Requeue.ISOLATED


def test_earlier_starts_and_an_unhandled_death_are_counted():
    assert blame(DIED._replace(history=History(2))).unended_starts == 2
    assert blame(DIED._replace(history=History(2, death="exit status 7"))).unended_starts == 3


@pytest.mark.parametrize("was_alone", [True, False])
@pytest.mark.parametrize("reason", [None, Reason.SHUTDOWN, Reason.CANCELLED, Reason.LEASE_LOST])
def test_a_kill_that_is_not_for_the_jobs_timeout_costs_it_nothing(reason, was_alone):
    assert blame(KILLED._replace(stop_reason=reason, was_alone=was_alone)) is Requeue.NORMAL


@pytest.mark.parametrize(("was_alone", "was_responsive"), [(True, True), (True, False), (False, True)])
def test_a_job_that_ignores_its_timeout_is_blamed(was_alone, was_responsive):
    evidence = TIMED_OUT._replace(was_alone=was_alone, was_responsive=was_responsive)
    assert blame(evidence) == History(0, timed_out=True, ran_for=2.5)


def test_a_timeout_is_excused_if_another_job_may_have_held_the_gil():
    assert blame(TIMED_OUT._replace(was_alone=False, was_responsive=False)) is Requeue.ISOLATED


def test_a_timeout_is_excused_if_another_job_may_have_leaked_the_lock():
    assert blame(TIMED_OUT._replace(may_have_met_leaked_lock=True)) is Requeue.ISOLATED


@pytest.mark.parametrize("history", EARLIER_FAULTS)
@pytest.mark.parametrize("evidence", [DIED, KILLED])
def test_a_fault_is_remembered_if_another_job_cuts_its_error_handling_short(evidence, history):
    assert blame(evidence._replace(history=history, was_alone=False)) == history


@pytest.mark.parametrize("history", EARLIER_FAULTS)
def test_error_handling_that_hangs_counts_as_a_crash(history):
    decision = blame(TIMED_OUT._replace(history=history, was_alone=False))

    assert "hung" in decision.death
    assert not decision.timed_out
