"""Failures, cancels, undos, children, retries and pruning."""

from contextlib import suppress

import pytest
from django.core.management import call_command

from django_jobs import Ticket, WaitTimedOut, batch, chain, current_job, dispatch
from django_jobs.exceptions import InvalidWorkflow, JobFailed
from django_jobs.lifecycle.pruning import prune_some
from django_jobs.lifecycle.retrying import retry_failed
from django_jobs.models import Batch, FailedJob, JobNote, JobRecord, Workflow, WorkflowEvent, WorkflowStep
from django_jobs.testing import fake
from tests.sample.jobs.workflows import act, child, script, scripted, step, undoable

CHILD_FAILS = (ValueError, JobFailed)


def statuses(ticket):
    return [(each.kind, each.name, each.status) for each in ticket.steps]


def test_a_failure_undoes_newest_first_and_a_retry_does_those_steps_again(queue, start, journal, broken):
    broken.add("ship")
    ticket = start(lambda flow: [undoable(flow, "a"), step(flow, "b"), undoable(flow, "c"), step(flow, "ship")])
    queue.drain(raises=ValueError)
    assert journal.labels() == ["a", "b", "c", "ship", "ship", "undo c", "undo a"]
    assert [status for kind, _, status in statuses(ticket) if kind == "step"] == [
        "undone",
        "succeeded",
        "undone",
        "failed",
    ]
    broken.clear()
    assert FailedJob.objects.get().retry()
    queue.drain()
    assert journal.labels()[7:] == ["a", "c", "ship"]
    assert ticket.status == "succeeded"


def test_a_step_that_was_undone_gets_a_new_idempotency_key(queue, start):
    keys = []
    start(
        lambda flow: (
            flow.step("a", lambda: keys.append(flow.idempotency_key), undo=repr),
            flow.wait_for("go", timeout=0),
        )
    )
    queue.drain(raises=WaitTimedOut)
    FailedJob.objects.get().retry()
    queue.drain(raises=WaitTimedOut)
    assert len(set(keys)) == 2


def test_an_undo_that_fails_stops_no_other_and_keeps_the_workflow_failed(queue, start, journal, broken):
    broken.update({"ship", "undo b"})
    ticket = start(lambda flow: [undoable(flow, "a"), undoable(flow, "b"), step(flow, "ship")])
    queue.drain(raises=ValueError)
    assert journal.labels()[4:] == ["undo b", "undo b", "undo a"]
    broken.clear()
    assert retry_failed(FailedJob.objects.all()).requeued == 1
    queue.drain()
    assert journal.labels()[7:] == ["undo b"]
    assert ticket.status == "failed"


def test_a_cancel_ends_the_children_before_it_undoes(queue, start, journal):
    def body(flow):
        undoable(flow, "charge")
        flow.start("later", child.options(delay=60).job("later"))
        flow.start("many", batch([child.options(delay=60).job("member")]))
        flow.wait_for("go")

    ticket = start(body)
    queue.drain()
    assert ticket.cancel()
    queue.drain()
    assert journal.labels() == ["charge", "undo charge"]
    assert ticket.status == "cancelled"
    assert "waiting" not in [each.status for each in ticket.steps]


def test_a_step_that_is_cancelled_finishes_and_is_undone(queue, start, journal):
    def body(flow):
        flow.step("charge", lambda: Ticket(flow.id).cancel(), undo=lambda _: act("refund"))
        step(flow, "ship")

    ticket = start(body)
    queue.drain()
    assert journal.labels() == ["refund"]
    assert ticket.status == "cancelled"


def test_a_step_that_a_deploy_added_hides_no_undo_and_does_not_run(queue, start, journal):
    ticket = start(lambda flow: (undoable(flow, "charge"), flow.wait_for("go")))
    queue.drain()
    script["main"] = lambda flow: (step(flow, "new"), undoable(flow, "charge"), flow.wait_for("go"))
    ticket.cancel()
    queue.drain()
    assert journal.labels() == ["charge", "undo charge"]


def test_an_undo_that_a_deploy_removed_is_reported(queue, start):
    ticket = start(lambda flow: (undoable(flow, "charge"), flow.wait_for("go")))
    queue.drain()
    script["main"] = lambda flow: flow.wait_for("go")
    ticket.cancel()
    queue.drain(raises=InvalidWorkflow)
    assert "'charge' cannot be undone" in FailedJob.objects.get().exception


@pytest.mark.parametrize("which", [{"name__endswith": "child"}, {}], ids=["the child", "all"])
def test_retrying_a_child_retries_its_workflow(queue, start, journal, broken, which):
    broken.add("ship")
    ticket = start(lambda flow: (undoable(flow, "charge"), flow.run("ship", child.job("ship", 1))))
    queue.drain(raises=CHILD_FAILS)
    broken.clear()
    assert retry_failed(FailedJob.objects.filter(**which)).requeued == 1
    queue.drain()
    assert journal.labels() == ["charge", "ship", "undo charge", "charge", "ship"]
    assert ticket.result == ("charge", 1)
    assert not FailedJob.objects.exists()


def test_a_child_whose_failure_was_caught_cannot_be_retried(queue, start, broken):
    def body(flow):
        with suppress(JobFailed):
            flow.run("ship", child.job("ship"))

    broken.add("ship")
    ticket = start(body)
    queue.drain(raises=ValueError)
    assert ticket.status == "succeeded"
    assert not FailedJob.objects.get().retry()


def test_a_retry_runs_only_the_failed_jobs_of_a_map(queue, start, journal, broken):
    broken.add("b")
    ticket = start(lambda flow: flow.map("all", (child.job(label, label) for label in "abc")))
    queue.drain(raises=CHILD_FAILS)
    broken.clear()
    retry_failed(FailedJob.objects.all())
    queue.drain()
    assert journal.labels() == ["a", "b", "c", "b"]
    assert ticket.result == ["a", "b", "c"]


def test_a_retry_resumes_a_child_workflow(queue, start, journal, broken):
    broken.add("b")
    ticket = start(lambda flow: flow.run("inner", scripted.job("inner")))
    script["inner"] = lambda flow: [step(flow, "a"), step(flow, "b")]
    queue.drain(raises=CHILD_FAILS)
    broken.clear()
    retry_failed(FailedJob.objects.all())
    queue.drain()
    assert journal.labels() == ["a", "b", "b", "b"]
    assert ticket.result == ["a", "b"]


def test_children_may_be_chains_and_empty_batches(queue, start):
    ticket = start(lambda flow: [flow.run("two", chain(child.job("a", 1), child.job("b", 2))), flow.map("none", [])])
    queue.drain()
    assert ticket.result == [2, []]


def test_a_workflow_waits_for_a_child_whose_result_it_does_not_read(queue, start):
    ticket = start(lambda flow: flow.start("later", child.options(delay=60).job("later")).id)
    queue.drain()
    assert ticket.status == "waiting"
    queue.drain(wait=True)
    assert ticket.status == "succeeded"


@pytest.mark.parametrize("prune", [prune_some, lambda: call_command("queue_prune")], ids=["worker", "command"])
def test_steps_are_pruned_with_their_workflow_and_not_before(queue, start, prune):
    def body(flow):
        return [flow.run("one", child.job("a", 1)), flow.map("many", [child.job("b", 2)]), flow.wait_for("go")]

    def prune_later():
        queue.travel(days=400)
        for _ in range(5):
            prune()

    ticket = start(body)
    queue.drain()
    prune_later()
    ticket.send("go", 3)
    ticket.send("unused")
    queue.drain()
    assert ticket.result == [1, [2], 3]
    prune_later()
    for _ in range(5):
        prune_some()
    tables = (Workflow, WorkflowStep, WorkflowEvent, JobRecord, Batch)
    assert [model for model in tables if model.objects.exists()] == []


def test_a_map_that_failed_long_ago_can_be_resumed(queue, start, broken):
    broken.add("a")
    ticket = start(lambda flow: flow.map("all", [child.job("a", 1)]))
    queue.drain(raises=CHILD_FAILS)
    broken.clear()
    queue.travel(days=20)
    prune_some()
    retry_failed(FailedJob.objects.all())
    queue.drain()
    assert ticket.result == [1]


def test_a_checkpoint_lasts_as_long_as_its_workflow(queue, start):
    ticket = start(lambda flow: (flow.step("loop", lambda: list(current_job().walk([1]))), flow.wait_for("go")))
    queue.drain()
    queue.travel(days=40)
    prune_some()
    assert JobNote.objects.exists()
    ticket.cancel()
    queue.travel(days=2)
    prune_some()
    assert not JobNote.objects.exists()


def test_a_member_whose_batch_is_cancelled_during_a_step_does_not_stay_suspended(queue, journal):
    script["member"] = lambda flow: (undoable(flow, "a"), current_job().batch and whole.cancel(), flow.wait_for("go"))
    whole = dispatch(batch([scripted.job("member")]))
    queue.drain()
    whole.refresh_from_db()
    assert whole.finished
    assert journal.labels() == ["a", "undo a"]


def test_a_wait_that_a_deploy_removed_does_not_show_as_waiting(queue, start):
    ticket = start(lambda flow: flow.sleep("nap", 60))
    queue.drain()
    script["main"] = lambda flow: None
    queue.drain(wait=True)
    assert statuses(ticket) == [("sleep", "nap", "cancelled")]


@pytest.mark.stores("postgresql", "mariadb")
def test_a_retry_a_cancel_and_pruning_work_on_each_database(project, start, broken):
    def body(flow):
        undoable(flow, "charge")
        flow.map("now", [child.job("a")])
        flow.map("later", [child.options(delay=60).job("b")])

    with fake() as queue:
        broken.add("a")
        ticket = start(body)
        queue.drain(raises=CHILD_FAILS)
        broken.clear()
        retry_failed(FailedJob.objects.all())
        queue.drain()
        ticket.cancel()
        queue.drain()
        assert project.journal.labels() == ["charge", "a", "undo charge"] * 2
        queue.travel(days=400)
        while prune_some():
            pass
    assert [model for model in (WorkflowStep, JobRecord, Batch) if model.objects.exists()] == []
