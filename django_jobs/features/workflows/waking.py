"""Suspends workflows, and wakes them for an event, a deadline or the end of a child."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from django_jobs.core import envelope
from django_jobs.db.access import get_dialect, now_sql, store_now, transact, translate_errors
from django_jobs.db.sql import execute, query
from django_jobs.dispatching.sending import write_with_the_commit
from django_jobs.exceptions import InvalidWorkflow, UnreadableEnvelope, WorkflowEnded
from django_jobs.features.workflows import steps, values
from django_jobs.features.workflows.steps import EVENT, SLEEP, SUCCEEDED, WAITING, Step
from django_jobs.lifecycle import records
from django_jobs.lifecycle.records import Record
from django_jobs.lifecycle.states import BLOCKED, ENDED
from django_jobs.lifecycle.transitions import unblock
from django_jobs.models import WorkflowEvent, WorkflowStep

EVENTS = WorkflowEvent._meta.db_table
_WOKEN_AT_ONCE = 200


def register(step: Step, waiter_id: str, *, has_timer: bool) -> bool:
    """Note that a job is suspended on a step. Return False if the step can go on already.

    The job's record is locked, which keeps send() out. Locking the step keeps the end of a child out.
    """
    current = steps.reread(step, get_dialect().for_update)
    if not current or current.state != WAITING or current.deadline != step.deadline:
        return False
    if step.kind == EVENT and next_event(step):
        return False
    steps.update(step, waiter_id=waiter_id, wake_at=step.deadline if has_timer else None)
    return True


def wake(awaited: Sequence[Step]) -> None:
    """Queue the jobs that are suspended on these steps. A needless wake only costs a replay."""
    awaited = [step for step in awaited if step.waiter_id]
    _wake_locked(awaited, records.lock({step.waiter_id or "" for step in awaited}, with_envelope=True))


def _wake_locked(awaited: Sequence[Step], waiters: Sequence[Record]) -> None:
    for step in awaited:
        steps.update(step, waiter_id=None, wake_at=None)
    if blocked := [_due_now(record) for record in waiters if record.state == BLOCKED]:
        unblock(blocked)


def _due_now(record: Record) -> Record:
    """The time that a workflow was suspended for must not count as time in the queue."""
    with suppress(UnreadableEnvelope):
        stored = envelope.loads(record.envelope)
        return record._replace(envelope=envelope.dumps(stored | {"due_again": envelope.timestamp()}))
    return record


def wake_due() -> bool:
    """Wake a page of the workflows whose deadline has come. Return True if there may be more."""

    def wake_page() -> int:
        # A locked record is skipped, because a request that sends it an event may hold it for long.
        waiters = records.lock({step.waiter_id or "" for step in due}, with_envelope=True, skip_locked=True)
        locked = {record.id for record in waiters}
        _wake_locked([step for step in due if step.waiter_id in locked], waiters)
        return len(waiters)

    with translate_errors():
        due = steps.due(now_sql(), _WOKEN_AT_ONCE)
    return bool(due) and transact(wake_page) == _WOKEN_AT_ONCE


def next_event(step: Step) -> Any:
    """Return the row of the oldest event that came in time for this wait, or None."""
    select = f"SELECT id, value, sent_at FROM {EVENTS} WHERE workflow_id = %s AND name = %s ORDER BY id LIMIT 1"
    found = query(select, step.workflow_id, step.name, on_indexes=True)
    return found[0] if found and _is_in_time(step, found[0].sent_at) else None


def _is_in_time(step: Step, sent_at: int) -> bool:
    return step.deadline is None or sent_at <= step.deadline


def delete_event(event_id: int) -> None:
    execute(f"DELETE FROM {EVENTS} WHERE id = %s", event_id, on_indexes=True)


def send(record: Record, name: str, value: Any) -> None:
    """Give an event to the wait that the workflow is suspended on, or keep it for a later one."""
    name = steps.require_name(name)
    stored = envelope.loads(_require_live([record]).envelope) if "workflow" in record.features.split() else None
    if not stored or "undoes" in stored["features"]["workflow"]:
        raise InvalidWorkflow(f"The job {record.id} is not a workflow, so it takes no events.")
    text = values.encode(value, f"The event {name!r}", is_secret="sealed" in stored)
    write_with_the_commit(partial(_deliver, record.id, name, text), never_early=True)


def _deliver(workflow_id: str, name: str, text: str) -> None:
    record = _require_live(records.lock([workflow_id], with_envelope=True))
    awaited = steps.select(
        "workflow_id = %s AND kind = %s AND name = %s AND waiter_id IS NOT NULL", workflow_id, EVENT, name
    )
    if awaited and awaited[0].state == WAITING and _is_in_time(awaited[0], record.read_at):
        steps.update(awaited[0], state=SUCCEEDED, result=text, finished_at=envelope.timestamp())
        _wake_locked(awaited, [record])
    else:
        insert = f"INSERT INTO {EVENTS} (workflow_id, name, value, sent_at) VALUES (%s, %s, %s, %s)"
        execute(insert, workflow_id, name, text, record.read_at)


def _require_live(found: Sequence[Record]) -> Record:
    if not found or found[0].state in ENDED:
        raise WorkflowEnded("The workflow has ended, so it takes no more events.")
    return found[0]


def end_sleep(workflow_id: str) -> bool:
    """Make a sleeping workflow go on now. Return False if it does not sleep."""

    def end() -> bool:
        if all(record.state in ENDED for record in records.lock([workflow_id])):
            return False
        sleeps = steps.select("workflow_id = %s AND kind = %s AND state = %s", workflow_id, SLEEP, WAITING)
        WorkflowStep.objects.filter(workflow_id=workflow_id, kind=SLEEP, state=WAITING).update(deadline=store_now())
        wake(sleeps)
        return bool(sleeps)

    return transact(end, urgent=True, savepoint=True)
