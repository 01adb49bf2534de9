"""Finds the stored values of a workflow that this code cannot decode. queue_check uses it."""

from collections.abc import Iterator
from contextlib import suppress

from django_jobs.db.access import translate_errors
from django_jobs.exceptions import UnencodableArgument, UnknownJob, UnreadableEnvelope
from django_jobs.features.tracking.results import decode_result
from django_jobs.features.workflows import steps
from django_jobs.models import Batch, JobRecord, WorkflowEvent


def require_loadable(workflow_id: str) -> None:
    with translate_errors():
        for owner, text in _stored_values(workflow_id):
            try:
                with suppress(UnencodableArgument):  # The result was never stored, so no deploy is to blame.
                    decode_result(text, rows=False)
            except (UnknownJob, UnreadableEnvelope) as error:
                raise UnknownJob(f"{owner} cannot be loaded. {error}") from None


def _stored_values(workflow_id: str) -> Iterator[tuple[str, str]]:
    for step in steps.of_workflow(workflow_id):
        owner = f"The result of the step {step.name!r}"
        yield owner, step.result
        if step.kind == steps.FLOW:
            flows = Batch.objects.filter(root_id=step.child_id).values("id")
            members = JobRecord.objects.filter(batch_id__in=flows, state=JobRecord.State.SUCCEEDED)
            yield from ((owner, text) for text in members.values_list("outcome", flat=True).iterator())
    for name, text in WorkflowEvent.objects.filter(workflow_id=workflow_id).values_list("name", "value"):
        yield f"The event {name!r}", text
