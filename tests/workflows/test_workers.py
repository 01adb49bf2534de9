"""Workflows on real workers, and their races."""

import random
import time
from contextlib import suppress

import pytest

from django_jobs.exceptions import JobCancelled
from django_jobs.features.workflows.waking import end_sleep
from django_jobs.worker.controls import read_orders
from tests.sample.jobs.workflows import async_order, collect, crashing, gated, order, slow_steps
from tests.sample.models import Note
from tests.support.servers import wait_until


@pytest.mark.every_driver
def test_workflows_run_to_their_end(project):
    note = Note.objects.create()
    project.worker("--processes=1", "--threads=2")
    ticket, in_async, cancelled = order.dispatch(note), async_order.dispatch(note), order.dispatch(note)
    in_async.send("approved", "early")
    for each in (ticket, cancelled):
        wait_until(lambda each=each: len(each.steps) == 3)
    ticket.send("approved", "yes")
    cancelled.cancel()
    assert ticket.wait(60) == ["yes", "pdf", [0, 1, 2]]
    assert in_async.wait(60) == [1, "early", "pdf", [0]]
    with pytest.raises(JobCancelled):
        cancelled.wait(60)
    assert project.journal.labels().count("undo charge") == 1
    assert Note.objects.get(pk=note.pk).count == 2


@pytest.mark.stores("postgresql", "mariadb")
def test_events_that_race_timeouts_and_suspensions_are_each_taken_once(project):
    project.worker("--processes=2")
    tickets, pauses = [collect.dispatch(40, timeout) for timeout in (None, 0.005)], random.Random(1)
    for number in range(40):
        for ticket in tickets:
            ticket.send("item", number)
        time.sleep(pauses.random() / 50)
    for ticket in tickets:
        assert ticket.wait(60) == list(range(40))


@pytest.mark.stores("postgresql", "mariadb")
def test_a_cancel_that_races_the_children_ends_the_workflow_once(project):
    project.worker("--processes=2")
    note, pauses, tickets = Note.objects.create(), random.Random(1), []
    order.dispatch(note).cancel()
    for _ in range(12):
        tickets.append(ticket := order.dispatch(note))
        ticket.send("approved")
        wait_until(lambda ticket=ticket: len(ticket.steps) > 3)
        time.sleep(0.05)
        end_sleep(ticket.id)
        time.sleep(pauses.random() / 15)
        ticket.cancel()
    for ticket in tickets:
        with suppress(JobCancelled):
            ticket.wait(60)
        assert ticket.steps[0].status == {"cancelled": "undone", "succeeded": "succeeded"}[ticket.status]
        assert "waiting" not in [each.status for each in ticket.steps]


@pytest.mark.stores("postgresql")
def test_a_cancel_lets_the_running_step_finish_and_undoes_it(project):
    project.worker("--processes=1")
    ticket = gated.dispatch()
    project.journal.wait_for("charging")
    assert ticket.cancel()
    assert not read_orders().cancelled
    time.sleep(0.03)  # Quick steps share one look at the record.
    project.journal.open_gate()
    with pytest.raises(JobCancelled):
        ticket.wait(60)
    assert project.journal.labels() == ["refund"]


@pytest.mark.stores("postgresql")
def test_the_timeout_and_crashes_count_from_the_last_finished_step(project):
    project.worker("--processes=2")
    tickets = slow_steps.dispatch(), crashing.dispatch()
    for ticket in tickets:
        ticket.wait(60)
    assert project.journal.labels() == list("aabbcc")
