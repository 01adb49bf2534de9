"""Undos that are easy to miss, and options that span steps."""

import asyncio

from django_jobs import Debounce, Skip, signals
from django_jobs.models import FailedJob
from tests.sample.jobs.workflows import act, step, undoable


def test_a_step_in_an_except_block_is_undone(queue, start, journal, broken):
    def body(flow):
        try:
            step(flow, "ship")
        except ValueError:
            undoable(flow, "hold")
            raise

    broken.add("ship")
    ticket = start(body, tries=1)
    queue.drain(raises=ValueError)
    assert journal.labels() == ["ship", "hold", "undo hold"]
    assert FailedJob.objects.get().job_id == ticket.id


def test_undoing_a_workflow_is_not_announced_as_its_success(queue, start, journal, broken, request):
    def body(flow):
        undoable(flow, "charge")
        step(flow, "ship")

    def receiver(attempt, **kwargs):
        successes.append(attempt.name)

    successes = []
    signals.job_succeeded.connect(receiver)
    request.addfinalizer(lambda: signals.job_succeeded.disconnect(receiver))
    broken.add("ship")
    start(body, tries=1)
    queue.drain(raises=ValueError)
    assert "undo charge" in journal.labels()
    assert successes == []


def test_a_workflow_that_a_later_dispatch_replaces_is_undone(queue, start, journal):
    def body(flow):
        undoable(flow, "charge")
        flow.wait_for("go")

    first = start(body, debounce=Debounce(1))
    queue.travel(seconds=2, drain=True)
    start(body, debounce=Debounce(1))
    first.send("go")
    queue.drain()
    assert first.status == "skipped"
    assert journal.labels() == ["charge", "undo charge"]


def test_an_undo_that_is_skipped_stops_no_other(queue, start, journal):
    def already_released(_):
        raise Skip

    ticket = start(lambda flow: (undoable(flow, "a"), flow.step("b", int, undo=already_released), flow.wait_for("go")))
    queue.drain()
    ticket.cancel()
    queue.drain()
    assert journal.labels() == ["a", "undo a"]
    assert [each.status for each in ticket.steps if each.kind == "undo"] == ["cancelled", "succeeded"]


def test_retry_until_counts_from_the_last_finished_step(queue, start, journal, broken):
    ticket = start(lambda flow: (flow.sleep("days", 86400), step(flow, "ship")), retry_until=600, backoff=60)
    broken.add("ship")
    queue.drain()
    queue.travel(days=1)
    queue.drain(raises=ValueError)
    broken.clear()
    queue.travel(seconds=61, drain=True)
    assert ticket.status == "succeeded"


def test_async_steps_under_gather_run_one_at_a_time(queue, start, journal):
    async def fetch(label):
        await asyncio.sleep(0.01)
        return act(label, label)

    async def body(flow):
        return await asyncio.gather(flow.astep("a", lambda: fetch("a")), flow.astep("b", lambda: fetch("b")))

    ticket = start(body)
    queue.drain()
    assert ticket.result == ["a", "b"]
