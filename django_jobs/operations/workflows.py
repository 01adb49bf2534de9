"""Lists workflows, finds what each waits for, and ends a sleep."""

from collections.abc import Sequence

from django.db.models import Exists, F, OuterRef, QuerySet

from django_jobs.core.envelope import Envelope
from django_jobs.db.access import transact
from django_jobs.features.workflows import waking
from django_jobs.features.workflows.steps import CHILD, EVENT, FLOW, SLEEP, SUCCEEDED, UNDO
from django_jobs.lifecycle import records
from django_jobs.lifecycle.states import State
from django_jobs.models import JobRecord, WorkflowStep

_WAITS = (SLEEP, EVENT, CHILD, FLOW)


def all_workflows() -> QuerySet[JobRecord]:
    """Return the workflows' records, without the jobs that undo them."""
    return JobRecord.objects.filter(workflow__created_at__isnull=False).annotate(created_at=F("workflow__created_at"))


def suspended(workflows: QuerySet[JobRecord], kinds: Sequence[str] = _WAITS) -> QuerySet[JobRecord]:
    return workflows.filter(_waits_at(kinds), state=State.BLOCKED)


def waiting_to_run(workflows: QuerySet[JobRecord]) -> QuerySet[JobRecord]:
    """Keep those that wait for a worker, a limit or their turn in a chain."""
    return workflows.filter(~_waits_at(_WAITS), state__in=(State.PENDING, State.BLOCKED, State.QUEUED))


def waiting_in(connection: str, queues: Sequence[str]) -> QuerySet[JobRecord]:
    """Return the workflows that clearing these queues would cancel."""
    return all_workflows().filter(connection=connection, queue__in=queues, state__in=(State.BLOCKED, State.QUEUED))


def count_cancelled(ids: Sequence[str]) -> int:
    return sum(record.state == State.CANCELLED for record in records.read(ids))


def _waits_at(kinds: Sequence[str]) -> Exists:
    return Exists(WorkflowStep.objects.filter(workflow_id=OuterRef("id"), kind__in=kinds, waiter_id__isnull=False))


def awaited_steps(workflows: Sequence[JobRecord]) -> dict[str, WorkflowStep]:
    """Return the step that each suspended workflow waits at."""
    ids = [record.id for record in workflows if record.state == State.BLOCKED]
    steps = WorkflowStep.objects.filter(workflow_id__in=ids, kind__in=_WAITS, waiter_id__isnull=False)
    return {step.workflow_id: step for step in steps.defer("result", "error")}


def unfinished_undos(workflows: Sequence[JobRecord]) -> set[tuple[str, str]]:
    """Return a workflow's id and a state, for each state but success that one of its undos is in."""
    ids = [record.id for record in workflows if record.state > State.SUCCEEDED]
    undos = WorkflowStep.objects.filter(workflow_id__in=ids, kind=UNDO).exclude(state=SUCCEEDED)
    return set(undos.values_list("workflow_id", "state").distinct())


def workflow_of(stored: Envelope) -> str | None:
    """Return the id of the workflow that a job is, undoes or was started by."""
    match stored.get("features"):
        case {"workflow": {"undoes": str(found)}}:
            pass
        case {"workflow": _}:
            found = stored["id"]
        case {"child": str(found)}:
            pass
        case _:
            return None
    return found if found.isalnum() else None


def end_sleep(workflow: JobRecord, step_id: str) -> bool:
    """End this sleep and no later one. Return False if the workflow is not suspended on it."""

    def end() -> bool:
        records.lock([workflow.id])
        step = awaited_steps(list(all_workflows().filter(id=workflow.id).only("state"))).get(workflow.id)
        return step is not None and str(step.id) == step_id and waking.end_sleep(workflow.id)

    return transact(end, urgent=True, savepoint=True)
