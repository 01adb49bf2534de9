import pytest
from django.utils import translation
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from django_jobs import chain, current_job, dispatch, schedule
from django_jobs.core import spans
from django_jobs.exceptions import InvalidWorkflow
from django_jobs.features.schedules.declaring import declared
from tests.sample.jobs.outcomes import TenantCarrier, context_seen
from tests.sample.jobs.workflows import child, script, scripted, step, undoable


def test_each_step_has_a_span_and_a_suspension_is_no_error(queue, start, settings, monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(spans, "_tracer", provider.get_tracer("test"))
    settings.JOBS = {"TRACING": True}
    start(lambda flow: (step(flow, "charge"), flow.wait_for("go")))
    queue.drain()
    _, of_step, of_run = exporter.get_finished_spans()
    assert of_step.name == "step charge"
    assert of_step.parent.span_id == of_run.context.span_id
    assert of_run.status.is_ok


def test_the_context_reaches_replays_children_and_undos(queue, start, settings):
    def look(_=None):
        seen.append(context_seen()[::2])

    def body(flow):
        flow.step("first", look, undo=look)
        flow.run("inner", scripted.job("inner"))
        flow.step("second", look)
        flow.wait_for("go")

    seen = []
    settings.JOBS = {"CONTEXT": ["tests.sample.jobs.outcomes.TenantCarrier"]}
    script["inner"] = look
    with translation.override("fr"), TenantCarrier().restore("acme"):
        ticket = start(body)
    queue.drain()
    ticket.cancel()
    queue.drain()
    assert seen == [["fr", "acme"]] * 4


def test_a_woken_workflow_keeps_its_priority(queue, start, journal):
    ticket = start(lambda flow: (flow.wait_for("go"), step(flow, "urgent")), priority=5)
    queue.drain()
    child.dispatch("usual")
    ticket.send("go")
    queue.drain()
    assert journal.labels() == ["urgent", "usual"]


def test_the_undo_of_a_scheduled_workflow_can_read_its_slot(queue, journal, request):
    script["daily"] = lambda flow: (undoable(flow, f"at {current_job().scheduled_for.hour}"), 1 / 0)
    daily = schedule(scripted.job("daily"), "0 9 * * *", name="daily")
    request.addfinalizer(lambda: declared.remove(daily))
    queue.travel(days=1, drain=True, schedules=["daily"], raises=ZeroDivisionError)
    assert journal.labels() == ["at 9", "undo at 9"]


def test_the_undo_of_a_link_can_read_the_previous_result_and_adds_no_link(queue, journal):
    def body(flow):
        current_job().chain.append(child.job("added"))
        undoable(flow, current_job().chain.previous_result)
        raise ZeroDivisionError

    script["link"] = body
    flow = dispatch(chain(child.job("first", "order"), scripted.job("link")), track=True)
    queue.drain(raises=ZeroDivisionError)
    flow.refresh_from_db()
    assert journal.labels() == ["first", "order", "undo order"]
    assert flow.total == 2


def test_a_step_cannot_add_links_that_a_replay_would_lose(queue):
    script["link"] = lambda flow: flow.step("add", lambda: current_job().chain.append(child.job("added")))
    dispatch(chain(scripted.job("link")))
    with pytest.raises(InvalidWorkflow, match="outside any step"):
        queue.drain()
