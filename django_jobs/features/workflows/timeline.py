"""A workflow's steps, for its ticket and for pages. It reads no result."""

from datetime import UTC, datetime
from typing import Literal, NamedTuple

from django_jobs.db.access import translate_errors
from django_jobs.features.workflows.steps import CAUGHT, FAILED, RETRYABLE, Step
from django_jobs.models import WorkflowStep


class StepInfo(NamedTuple):
    name: str
    kind: Literal["step", "sleep", "event", "child", "flow", "undo"]
    status: Literal["waiting", "succeeded", "failed", "cancelled", "undone"]
    started_at: datetime
    finished_at: datetime | None
    error: str
    deadline: datetime | None  # When a sleep ends or a wait times out.
    child_id: str | None  # The id of a child job or Batch, or of the job that runs an undo.


def steps_of(workflow_id: str) -> list[StepInfo]:
    with translate_errors():
        rows = list(WorkflowStep.objects.filter(workflow_id=workflow_id).defer("result").order_by("id"))
    return [
        StepInfo(
            Step(workflow_id, row.kind, row.name, row.number).label,
            row.kind,  # type: ignore[arg-type]
            FAILED if row.state in (RETRYABLE, CAUGHT) else row.state,  # type: ignore[arg-type]
            datetime.fromtimestamp(row.started_at / 1000, UTC),
            _moment(row.finished_at),
            row.error,
            _moment(row.deadline),
            row.child_id,
        )
        for row in rows
    ]


def _moment(milliseconds: int | None) -> datetime | None:
    return None if milliseconds is None else datetime.fromtimestamp(milliseconds / 1000, UTC)
