"""Builds what the workflow pages show: a state, what a workflow waits for, and its steps."""

from collections.abc import Callable, Sequence
from typing import Any

from django.db.models.functions import Left
from django.utils.translation import gettext as _

from django_jobs.admin import formats
from django_jobs.admin.flows import TONES
from django_jobs.features.workflows import steps
from django_jobs.lifecycle.states import State
from django_jobs.models import Batch, Job, JobRecord, Workflow, WorkflowEvent, WorkflowStep
from django_jobs.operations import workflows
from django_jobs.operations.arguments import LONGEST_VALUE, shown_value
from django_jobs.operations.masking import mask_urls
from django_jobs.operations.reasons import step_label, workflow_wait

_STEP_TONES = {
    steps.WAITING: "main",
    steps.SUCCEEDED: "good",
    steps.RETRYABLE: "bad",
    steps.FAILED: "bad",
    steps.CAUGHT: "warn",
}


def summaries(records: Sequence[JobRecord]) -> list[dict[str, Any]]:
    awaited, undos = workflows.awaited_steps(records), workflows.unfinished_undos(records)
    undo_notes = (
        (steps.FAILED, "bad", _("An undo has failed")),
        (steps.RETRYABLE, "warn", _("An undo has raised an error")),
        (steps.WAITING, "warn", _("Some steps are yet to be undone")),
        (steps.CANCELLED, "bad", _("An undo was cancelled")),
    )
    return [
        {
            "record": record,
            "name": formats.split_name(record.name),
            "awaited": (step := awaited.get(record.id)),
            "status": _status(record, step),
            "notes": [("idle", workflow_wait(step))]
            if step
            else [n[1:] for n in undo_notes if (record.id, n[0]) in undos],
            "created": _when(record.created_at),  # type: ignore[attr-defined]
            "finished": _when(record.finished_at),
        }
        for record in records
    ]


def _status(record: JobRecord, awaited: WorkflowStep | None) -> tuple[str, str]:
    if awaited is None:
        return TONES[record.state], record.get_state_display()
    return "main", _("sleeping") if awaited.kind == steps.SLEEP else _("waiting")


def _when(milliseconds: int | None) -> dict[str, Any] | None:
    return formats.when(formats.from_timestamp(milliseconds))


def step_rows(workflow_id: str, skip: int, limit: int, link: Callable[..., str]) -> list[dict[str, Any]]:
    # The ids come first, so that the database sorts no results.
    ids = WorkflowStep.objects.filter(workflow_id=workflow_id).order_by("id").values_list("id", flat=True)
    found = WorkflowStep.objects.filter(id__in=list(ids[skip : skip + limit])).order_by("id")
    rows = list(found.defer("result").annotate(head=Left("result", LONGEST_VALUE + 1)))
    child_ids = {step.child_id for step in rows if step.child_id}
    children = JobRecord.objects.only("name", "state").in_bulk(child_ids)
    urls = {each: link(Job, "change", each) for each in child_ids}
    urls |= {each: link(Batch, "change", each) for each in _ids(Batch.objects.filter(id__in=child_ids))}
    urls |= {each: link(Workflow, "change", each) for each in _ids(workflows.all_workflows().filter(id__in=child_ids))}
    return [
        _step_row(step, children.get(step.child_id or ""))
        | {"url": urls.get(step.child_id or "")}
        | {"value": shown_value(step.name, step.head) if step.state in (steps.SUCCEEDED, steps.UNDONE) else ""}
        for step in rows
    ]


def _ids(rows: Any) -> list[str]:
    return list(rows.values_list("id", flat=True))


def _step_row(step: WorkflowStep, child: JobRecord | None) -> dict[str, Any]:
    status = _("failed") if step.state in (steps.RETRYABLE, steps.FAILED, steps.CAUGHT) else step.get_state_display()
    is_waiting = step.state == steps.WAITING
    return {
        "id": step.id,
        "label": step_label(step),
        "kind": step.get_kind_display(),
        "status": (_STEP_TONES.get(step.state, "idle"), status),
        "was_caught": step.state == steps.CAUGHT,
        "error": mask_urls(step.error),
        "child_id": step.child_id,
        "child_name": child and child.name,
        "child_state": child.get_state_display() if child and is_waiting and step.kind == steps.CHILD else "",
        "deadline": _when(step.deadline) if is_waiting else None,
        "started": None if is_waiting and step.kind == steps.UNDO else _when(step.started_at),
        "took": formats.duration(
            None if is_waiting or step.finished_at is None else (step.finished_at - step.started_at) / 1000
        ),
    }


def untaken_events(workflow_id: str, limit: int) -> list[dict[str, Any]]:
    events = WorkflowEvent.objects.filter(workflow_id=workflow_id).order_by("id")
    rows = events.values_list("name", Left("value", LONGEST_VALUE + 1), "sent_at")[:limit]
    return [{"name": name, "value": shown_value(name, text), "sent": _when(sent_at)} for name, text, sent_at in rows]


def ending(record: JobRecord) -> str:
    """Return the workflow's result, or why it did not succeed."""
    return shown_value("result", record.outcome) if record.state == State.SUCCEEDED else mask_urls(record.outcome)
