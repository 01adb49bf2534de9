from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from django.db.models import Min

from django_jobs.core import envelope
from django_jobs.core.attempt import Attempt
from django_jobs.core.definition import Definition
from django_jobs.core.options import OptionValues
from django_jobs.dispatching.pending import HeaderBuilder, PendingJob
from django_jobs.exceptions import InvalidOption
from django_jobs.features.workflows import children, steps, undoing, waking
from django_jobs.features.workflows.declaring import WorkflowDefinition
from django_jobs.features.workflows.replay import note_progress
from django_jobs.features.workflows.steps import CANCELLED, EVENT, FAILED, FLOW, RETRYABLE, SLEEP, UNDO, WAITING
from django_jobs.lifecycle import states
from django_jobs.lifecycle.features import Feature, FollowUp
from django_jobs.lifecycle.outcome import End
from django_jobs.lifecycle.records import Record
from django_jobs.models import Workflow, WorkflowEvent, WorkflowStep
from django_jobs.private_apis import delete_without_signals


class WorkflowFeature(Feature):
    """@workflow. Its header counts the finished steps. An undo job's header also names the workflow that it undoes."""

    name = "workflow"
    # A step that was cut short would have no result, so it could not be undone.
    is_interrupted_by_cancel = False

    def header_builder(self, definition: Definition, options: OptionValues, connection: str) -> HeaderBuilder | None:
        if not isinstance(definition, WorkflowDefinition):
            return None
        if options["atomic"] or not options["track"]:
            raise InvalidOption(
                f"{definition.path} is a workflow, so it is always tracked, and only its steps can be atomic. "
                "Remove track=False or atomic=True from its dispatch."
            )
        return lambda job: {}

    def is_valid(self, header: Any) -> bool:
        return isinstance(header, dict) and isinstance(header.get("undoes", ""), str)

    def on_create(self, pending_jobs: Sequence[PendingJob]) -> None:
        ids, now = [each.id for each in pending_jobs if "undoes" not in each.headers[self.name]], envelope.timestamp()
        Workflow.objects.bulk_create([Workflow(pk=each, created_at=now) for each in ids], 500, ignore_conflicts=True)

    def on_redelivery(self, attempt: Attempt) -> None:
        workflow_id = attempt.header(self.name).get("undoes", attempt.id)
        note_progress(attempt, WorkflowStep.objects.filter(workflow_id=workflow_id, state=steps.SUCCEEDED).count())

    def on_finish(self, records: Sequence[Record]) -> FollowUp | None:
        stopped = [record for record in records if record.state != states.SUCCEEDED]
        return partial(_wind_up, stopped) if stopped else None

    def before_retry(self, pending_jobs: Sequence[PendingJob]) -> Mapping[str, str]:
        return {each.id: reason for each in pending_jobs if (reason := undoing.why_not_retryable(each.id))}

    def on_retry(self, records: Sequence[Record]) -> Iterable[str]:
        rows = WorkflowStep.objects.filter(workflow_id__in=[record.id for record in records])
        delete_without_signals(rows.filter(kind=UNDO))
        rows.filter(state=FAILED).update(state=RETRYABLE)
        rows.filter(state=CANCELLED).update(state=WAITING, finished_at=None)
        return ()

    def on_prune(self, records: Sequence[Record]) -> None:
        ids = [record.id for record in records]
        children.release_flows(steps.select("workflow_id IN %s AND kind = %s", ids, FLOW))
        delete_without_signals(Workflow.objects.filter(pk__in=ids))
        for model in (WorkflowStep, WorkflowEvent):
            delete_without_signals(model.objects.filter(workflow_id__in=ids))

    def sweep(self) -> bool:
        return waking.wake_due()

    def next_sweep(self) -> int | None:
        return WorkflowStep.objects.aggregate(first=Min("wake_at"))["first"]  # type: ignore[no-any-return]


def _wind_up(stopped: Sequence[Record]) -> list[End]:
    ends: list[End] = []
    for record in stopped:
        its_steps = steps.of_workflow(record.id)
        if not its_steps:  # An undo job has no steps of its own.
            undoing.after_undo_job(record)
        waiting = [step for step in its_steps if step.state == WAITING]
        for step in waiting:
            if step.kind in (SLEEP, EVENT):
                steps.update(step, state=CANCELLED, finished_at=envelope.timestamp(), waiter_id=None, wake_at=None)
        ends += children.cancel_all(waiting)
        undoing.begin(record, its_steps)
    return ends
