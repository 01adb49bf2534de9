"""Describes one job for its page and for queue_show. Everything in a description is masked."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from django_jobs.core.envelope import timestamp
from django_jobs.core.logs import LogLine
from django_jobs.drivers.base import Waiting
from django_jobs.execution.logs import log_lines
from django_jobs.lifecycle import cancelling
from django_jobs.lifecycle.states import State
from django_jobs.models import JobNote, JobRecord, JobRun, WorkflowStep
from django_jobs.operations import waiting
from django_jobs.operations.arguments import readable, shown_value
from django_jobs.operations.attempts import AttemptInfo, attempts_of
from django_jobs.operations.finding import TAKEN, FoundJob
from django_jobs.operations.masking import mask_text, mask_urls
from django_jobs.operations.query import arguments_of
from django_jobs.operations.queues import queued_connections
from django_jobs.operations.reasons import Reason, reasons
from django_jobs.operations.recent import recent_runs
from django_jobs.operations.serving import is_unserved
from django_jobs.operations.status import read_status
from django_jobs.operations.waiting import WaitingJob
from django_jobs.operations.workflows import all_workflows, workflow_of
from django_jobs.worker.controls import live_workers

_MOST_RUNS = 100


@dataclass
class Description:
    """Times are milliseconds since the epoch. None means that a value is not known, or does not apply."""

    id: str
    name: str
    state: str
    connection: str
    queue: str
    reasons: list[Reason]  # Why it waits.
    notes: list[str]  # What the description cannot show, and why.
    due_at: int | None
    started_at: int | None  # When its present or last run started.
    finished_at: int | None
    worker: str | None
    parent_id: str | None
    batch_id: str | None
    workflow_id: str | None
    arguments: dict[str, str | None]
    options: dict[str, str | None]
    context: dict[str, str | None]
    progress: str | None
    result: str | None
    error: str | None  # Why it failed, or was skipped or cancelled.
    attempts: list[AttemptInfo]
    log: list[LogLine]


def waits_of(jobs: Sequence[FoundJob]) -> dict[str, WaitingJob]:
    """Return, by id, what is known about each of these jobs that has not been taken by a worker."""
    sent = [
        waiting.of_message(job.connection, job.queue, job.message or _presumed_message(job))
        for job in jobs
        if job.state in ("queued", "delayed", "outbox")
    ]
    unsent = [job.record for job in jobs if job.record and job.state in ("pending", "blocked")]
    return {job.id: job for job in (*waiting.explained(sent), *waiting.of_unsent(unsent))}


def _presumed_message(job: FoundJob) -> Waiting:
    """Stand in for a message that the broker cannot show. The job's record says when it is due."""
    due_at = job.stored.get("due_again", job.stored["due"]) if job.stored else 0
    return Waiting("", job.body, max(0, due_at - timestamp()) / 1000)


def describe(job: FoundJob) -> Description:
    runs = list(recent_runs().filter(job_id=job.id).order_by("-finished_at", "-id")[:_MOST_RUNS])[::-1]
    last, record, attempts = runs[-1] if runs else None, job.record, attempts_of(job, runs)
    stored: Any = job.stored or {}
    worker, started_at, is_running = _last_start(job, attempts)
    wait = waits_of([job]).get(job.id)
    return Description(
        id=job.id,
        name=job.name,
        state="running" if is_running else job.state,
        connection=job.connection,
        queue=job.queue,
        reasons=_reasons(job, wait) if wait else _lost_worker(job),
        notes=_notes(job),
        due_at=None if job.state == "pending" else stored.get("due_again", stored.get("due", last and last.due_at)),
        started_at=started_at,
        finished_at=_finished_at(job),
        worker=worker,
        parent_id=stored.get("parent") or (last and last.parent_id) or None,
        batch_id=(record and record.batch_id) or (job.failed and job.failed.batch_id) or None,
        workflow_id=_workflow_id(job),
        arguments=dict(readable(_arguments(job, last), job.name)),
        options=dict(readable(stored.get("options", {}))),
        context=dict(readable(stored.get("context", {}))),
        progress=_progress(record) if record else None,
        result=(shown_value("result", record.outcome) or None) if record and record.state == State.SUCCEEDED else None,
        error=mask_urls(_error(job)) or None,
        attempts=attempts,
        log=[line._replace(message=mask_text(line.message)) for line in log_lines(job.id)],
    )


def known_arguments(job: FoundJob) -> dict[str, Any]:
    """Return the stored arguments, or else the model instances that the history has kept."""
    has_its_own = job.stored or job.run
    return _arguments(job, None if has_its_own else recent_runs().filter(job_id=job.id).last())


def _arguments(job: FoundJob, last: JobRun | None) -> dict[str, Any]:
    return arguments_of(job) or (json.loads(last.subjects) if last and last.subjects and not job.body else {})


def _reasons(job: FoundJob, wait: WaitingJob) -> list[Reason]:
    if job.connection not in queued_connections():
        return [Reason("bad", _("Its connection “%s” is not in the JOBS setting") % job.connection)]
    [status] = read_status(job.connection, [job.queue], at_a_glance=True)
    queue = next((each for each in status.queues if each.name == job.queue), None)
    found = reasons(wait, queue, is_delayed=job.state == "delayed", is_in_outbox=job.state == "outbox")
    if status.up:
        return found
    return [*(each for each in found if each.tone != "good"), Reason("bad", _("Its connection is down"))]


def _lost_worker(job: FoundJob) -> list[Reason]:
    if job.state in TAKEN and is_unserved(job.connection, job.queue, live_workers()):
        return [Reason("bad", _("Its worker was lost. The job runs again once a worker serves this queue"))]
    return []


def _notes(job: FoundJob) -> list[str]:
    notes = []
    if job.state == "unknown":
        notes.append(_("The history has a run of this job, but not its end. The job was not found in its queue."))
        notes += job.gaps or [_("It may have been deleted or cancelled, or the history may have left out a later run.")]
    if job.stored and "sealed" in job.stored:
        notes.append(_("The job is encrypted, so its arguments are not shown."))
    elif job.body and not job.stored:  # Its text is not shown, since no secret in it could be masked.
        notes.append(_("The stored job is damaged, or was written by a newer release. Its arguments cannot be shown."))
    elif not job.body and job.is_live:
        notes.append(_("The broker cannot show a job that a worker has, so its arguments are not known."))
    elif not job.body:
        notes.append(_("Its arguments are no longer stored. The recent history keeps only their model instances."))
    return notes


def _last_start(job: FoundJob, attempts: list[AttemptInfo]) -> tuple[str | None, int | None, bool]:
    """Return the worker, the start, and whether a live worker reports that it is running the job."""
    if job.state in TAKEN:
        for worker in live_workers():
            for running in worker.details.get("running", ()):
                if running["id"] == job.id:
                    return str(worker), running["started_at"], True
    elif job.is_live:
        return None, None, False
    elif attempts and (last := attempts[-1]).worker:
        return last.worker, None if last.seconds is None else round(last.finished_at - last.seconds * 1000), False
    if job.record and job.record.last_start and job.state != "reserved":
        at, _space, executor = job.record.last_start.partition(" ")
        return executor, int(at), False
    return None, None, False


def _finished_at(job: FoundJob) -> int | None:
    if job.failed:
        return int(job.failed.failed_at.timestamp() * 1000)
    if job.record:
        return job.record.finished_at
    return job.run.finished_at if job.run and job.state != "unknown" else None


def _error(job: FoundJob) -> str:
    if job.failed:
        return job.failed.exception
    if job.record:
        says_more = job.record.state > State.SUCCEEDED and job.record.outcome != cancelling.REASON
        return job.record.outcome if says_more else ""
    return job.run.detail if job.run and job.state != "unknown" else ""


def _workflow_id(job: FoundJob) -> str | None:
    if job.stored:
        return workflow_of(job.stored)
    if not job.record:
        return None
    if all_workflows().filter(id=job.id).exists():
        return job.id
    return WorkflowStep.objects.filter(child_id=job.id).values_list("workflow_id", flat=True).first()


def _progress(record: JobRecord) -> str | None:
    """Read the note without the codec, so that nothing is decrypted."""
    text = JobNote.objects.filter(key=f"{record.id} progress").values_list("value", flat=True).first()
    match json.loads(text or "null"):
        case {"value": [done, total, str(message)]}:
            return f"{done}{'' if total is None else f' / {total}'} {mask_text(message)}".rstrip()
    return None
