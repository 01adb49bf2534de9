from contextlib import suppress
from datetime import timedelta
from enum import Enum

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from django_jobs import (
    Concurrency,
    Debounce,
    RateLimit,
    Ticket,
    WaitTimedOut,
    batch,
    chain,
    current_job,
    dispatch,
    dispatch_sync,
    workflow,
)
from django_jobs.exceptions import InvalidJob, InvalidWorkflow, NotTracked, WorkflowEnded
from django_jobs.features.workflows import replay, waking
from django_jobs.models import FailedJob, WorkflowEvent, WorkflowStep
from django_jobs.operations.audit import audit
from django_jobs.testing import fake
from tests.sample.jobs.workflows import act, async_order, child, order, script, scripted, step
from tests.sample.models import Note


def test_a_workflow_runs_each_step_once(queue, journal):
    note = Note.objects.create()
    ticket = order.dispatch(note)
    queue.drain()
    assert ticket.status == "waiting"
    ticket.send("approved", {"by": note})
    queue.drain(wait=True)
    assert ticket.result == [{"by": note}, "pdf", [0, 1, 2]]
    assert journal.labels() == ["charge", "invoice", "label", "label", "label", "ship"]
    names = ["charge", "count", "approved", "cool off", "invoice", "labels", "ship"]
    assert [(each.name, each.status) for each in ticket.steps] == [(name, "succeeded") for name in names]


def test_an_async_workflow(queue):
    ticket = async_order.dispatch(Note.objects.create())
    ticket.send("approved", "early")
    queue.drain(wait=True)
    assert ticket.result == [1, "early", "pdf", [0]]
    assert Note.objects.filter(text="made").count() == 1


def test_the_sync_driver_skips_sleeps_and_goes_on_at_an_event(db, journal, settings):
    settings.JOBS = {"DEFAULT": "sync"}
    ticket = order.dispatch(Note.objects.create())
    assert ticket.status == "waiting"
    ticket.send("approved", 1)
    assert ticket.result == [1, "pdf", [0, 1, 2]]


def test_travel_passes_a_sleep_and_no_sooner(queue, start):
    ticket = start(lambda flow: flow.sleep("nap", timedelta(days=1)))
    queue.travel(hours=23, drain=True)
    assert ticket.status == "waiting"
    queue.travel(hours=1, drain=True)
    assert ticket.status == "succeeded"


def test_a_sleep_can_be_ended(queue, start):
    ticket = start(lambda flow: flow.sleep("nap", 1000))
    queue.drain()
    assert waking.end_sleep(ticket.id)
    queue.drain()
    assert ticket.status == "succeeded"


def test_an_event_that_is_too_late_is_kept_for_the_next_wait(queue, start):
    def body(flow):
        with pytest.raises(WaitTimedOut):
            flow.wait_for("item", timeout=60)
        return [flow.wait_for("item"), flow.wait_for("item")]

    ticket = start(body)
    queue.drain()
    queue.travel(61)
    ticket.send("item", 1)
    queue.drain()
    ticket.send("item", 2)
    queue.drain()
    assert ticket.result == [1, 2]
    assert [each.name for each in ticket.steps] == ["item", "item #2", "item #3"]


def test_an_event_between_the_look_and_the_suspension_is_not_lost(queue, start):
    def body(flow):
        try:
            return flow.wait_for("item")
        finally:
            if not WorkflowStep.objects.filter(state="succeeded").exists():
                Ticket(flow.id).send("item", 1)

    ticket = start(body)
    queue.drain()
    assert ticket.result == 1


def test_an_event_rolls_back_with_its_transaction(queue, start):
    ticket = start(lambda flow: flow.wait_for("item"))
    queue.drain()
    with suppress(ZeroDivisionError), transaction.atomic():
        ticket.send("item", 1)
        raise ZeroDivisionError
    queue.drain()
    assert ticket.status == "waiting"


def test_only_a_live_workflow_takes_events(queue, start):
    ticket = start(lambda flow: None)
    queue.drain()
    with pytest.raises(WorkflowEnded):
        ticket.send("item")
    with pytest.raises(NotTracked):
        Ticket("0" * 32).send("item")
    with pytest.raises(InvalidWorkflow, match="not a workflow"):
        child.options(track=True).dispatch("a").send("item")


def test_a_deploy_may_add_remove_and_move_steps(queue, start, journal):
    ticket = start(lambda flow: [step(flow, "a"), step(flow, "b"), step(flow, "c"), flow.wait_for("go")])
    queue.drain()
    script["main"] = lambda flow: [step(flow, "new"), step(flow, "c"), flow.wait_for("go"), step(flow, "a")]
    ticket.send("go")
    queue.drain()
    assert ticket.result == ["new", "c", None, "a"]
    assert journal.labels() == ["a", "b", "c", "new"]


def test_tries_count_from_the_last_finished_step_and_the_key_stays(queue, start):
    keys = []

    def flaky(flow):
        keys.append(flow.idempotency_key)
        return 1 / (current_job().attempt - 1)

    ticket = start(lambda flow: [flow.step("flaky", lambda: flaky(flow)) for _ in range(3)])
    queue.drain()
    assert ticket.result == [1, 1, 1]
    assert keys[::2] == keys[1::2]
    assert len(set(keys)) == 3


def test_a_caught_error_is_raised_again_in_each_replay(queue, start, journal, broken):
    def body(flow):
        try:
            paid = step(flow, "card")
        except ValueError as error:
            paid = step(flow, f"invoice after {error}")
        flow.wait_for("go")
        return paid

    broken.add("card")
    ticket = start(body)
    queue.drain()
    broken.clear()
    ticket.send("go")
    queue.drain()
    assert ticket.result == "invoice after card"
    assert journal.labels() == ["card", "invoice after card"]


def test_a_step_whose_error_is_raised_after_a_clean_up_is_tried_again(queue, start, journal, broken):
    def body(flow):
        try:
            step(flow, "work")
        finally:
            step(flow, "clean up")

    broken.add("work")
    start(body)
    queue.drain(raises=ValueError)
    assert journal.labels() == ["work", "clean up", "work"]


def test_an_atomic_step_that_raises_writes_nothing(queue, start):
    ticket = start(lambda flow: flow.step("write", lambda: Note.objects.create().count / 0, atomic=True))
    queue.drain(raises=ZeroDivisionError)
    assert not Note.objects.exists()
    assert ticket.steps[0].error.startswith("ZeroDivisionError: ")


def test_a_result_that_cannot_be_stored_fails_the_step_at_once(queue, start, journal):
    ticket = start(lambda flow: flow.step("charge", lambda: act("charge", object())))
    queue.drain(raises=InvalidWorkflow)
    assert journal.labels() == ["charge"]
    assert "Step 'charge'" in ticket.steps[0].error


def swallows(flow):
    with suppress(BaseException):
        flow.sleep("nap", 5)


def swallows_and_goes_on(flow):
    swallows(flow)
    step(flow, "a")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (swallows, "caught the exception that suspends it"),
        (swallows_and_goes_on, "caught the exception that suspends it"),
        (lambda flow: flow.step("outer", lambda: step(flow, "inner")), "'outer' uses `flow`"),
        (transaction.atomic(lambda flow: step(flow, "a")), "inside a transaction"),
        (lambda flow: flow.step("a", 5), "takes functions"),
        (lambda flow: flow.sleep(5, 5), "name first"),
        (lambda flow: flow.sleep("nap", "soon"), "time to wait at 'nap'"),
        (lambda flow: flow.run("a", child), "'a' cannot be started"),
        (lambda flow: flow.idempotency_key, "inside the step"),
        (lambda flow: [flow.step("a", int) for _ in range(4)], "past its limit"),
        (lambda flow: [flow.step("a", lambda: "x" * 2000) for _ in range(2)], "past its limit"),
    ],
)
def test_a_mistake_fails_the_workflow_with_its_cause(queue, start, monkeypatch, body, message):
    monkeypatch.setattr(replay, "MAX_STEPS", 3)
    monkeypatch.setattr(replay, "MAX_RESULT_BYTES", 1000)
    start(body)
    queue.drain(raises=InvalidWorkflow)
    assert message in FailedJob.objects.get().exception


def test_a_workflow_can_only_be_dispatched(queue):
    with pytest.raises(InvalidWorkflow, match="dispatch"):
        scripted()
    with pytest.raises(InvalidWorkflow, match="dispatch"):
        dispatch_sync(scripted.job())
    with pytest.raises(InvalidJob, match="takes `flow` first"):
        workflow(lambda: None)


@workflow
def without_flow(order): ...


def test_a_dispatch_says_that_the_flow_parameter_was_forgotten():
    with pytest.raises(InvalidJob, match="first parameter, 'order', is the one that gets the Workflow"):
        without_flow.dispatch(1)


def test_twice_replays_after_every_step(db, journal, start):
    with fake(twice=True) as queue:
        start(lambda flow: [act("outside"), step(flow, "a"), step(flow, "b")])
        queue.drain()
    assert journal.labels() == ["outside", "a", "outside", "b", "outside"]


def test_an_encrypted_workflow_stores_no_plain_value(queue, start):
    def body(flow):
        with suppress(KeyError):
            flow.step("fail", lambda: {}["s3cret"])
        return [flow.step("a", lambda: "s3cret"), flow.wait_for("go"), flow.run("b", child.job("b", "s3cret"))]

    ticket = start(body, encrypt=True)
    ticket.send("go", "s3cret")
    ticket.send("unused", "s3cret")
    queue.drain()
    assert ticket.result == ["s3cret"] * 3
    assert "s3cret" not in str([*WorkflowStep.objects.values(), *WorkflowEvent.objects.values()])


def test_a_suspended_workflow_frees_its_slot(queue, start):
    first, second = (start(lambda flow: flow.wait_for("go"), concurrency=Concurrency(1)) for _ in range(2))
    queue.drain()
    second.send("go")
    queue.drain()
    assert second.status == "succeeded"
    assert first.status == "waiting"


def test_a_chain_waits_for_a_workflow(queue, journal):
    script["link"] = lambda flow: (flow.sleep("nap", 60), step(flow, "woke"))
    dispatch(chain(scripted.job("link"), child.job("next")))
    queue.drain(wait=True)
    assert journal.labels() == ["woke", "next"]


def test_waking_takes_as_many_queries_after_many_steps_as_after_one(queue, start):
    def queries_to_wake(count):
        ticket = start(lambda flow: ([flow.step("a", int) for _ in range(count)], flow.wait_for("go")))
        queue.drain()
        ticket.send("go")
        with CaptureQueriesContext(connection) as queries, connection.execute_wrapper(count_query):
            queue.drain()
        return len(queries), len(seen)

    def count_query(execute, *args):
        seen.append(args)
        return execute(*args)

    seen = []
    few = queries_to_wake(1)
    seen.clear()
    assert queries_to_wake(200) == few


def test_the_results_of_a_batch_are_in_member_order(queue):
    flow = dispatch(
        batch(child.job("a", 1), chain(child.job("b", 2), child.job("c", 3)), batch([child.job("d", 4)])), track=True
    )
    queue.drain()
    assert list(flow.results()) == [1, 3, [4]]


def test_the_results_of_untracked_members_ask_for_tracking(queue):
    flow = dispatch(batch([child.job("a")]))
    queue.drain()
    with pytest.raises(NotTracked, match="track=True"):
        list(flow.results())


def test_a_link_reads_the_previous_result_also_after_a_prepend(queue):
    def link(label):
        def body(flow):
            running = current_job().chain
            if label in "bc":
                running.prepend(scripted.job(label.upper()), scripted.job("x"))
            return (running.previous_result or "") + label

        return body

    script.update({label: link(label) for label in "abcdBCx"})
    flow = dispatch(chain(map(scripted.job, "abcd")))
    queue.drain()
    assert list(flow.results())[-1] == "abBxcCxd"


class Colour(Enum):
    RED = 1


@pytest.mark.parametrize(
    "store_it",
    [lambda flow: flow.step("paint", lambda: Colour.RED), lambda flow: flow.map("paint", [child.job("a", Colour.RED)])],
)
def test_the_check_finds_a_result_that_the_new_code_cannot_decode(queue, start, monkeypatch, store_it):
    start(lambda flow: (store_it(flow), flow.sleep("dry", 60)))
    queue.drain()
    assert not audit().problems
    monkeypatch.delitem(globals(), "Colour")
    [problem] = audit().problems
    assert "step 'paint' cannot be loaded" in problem.reason


@pytest.mark.parametrize(
    "options",
    [
        {"unique": True},
        {"debounce": Debounce(5)},
        {"rate_limit": RateLimit(1, per=60)},
        {"concurrency": Concurrency(1, ordered=True)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_limited_workflow_wakes(queue, start, journal, options):
    ticket = start(lambda flow: [step(flow, "a"), flow.sleep("nap", 1), flow.run("b", child.job("b"))], **options)
    queue.drain(wait=True)
    assert ticket.status == "succeeded"
    assert journal.labels() == ["a", "b"]
