"""Says why a job waits."""

from typing import NamedTuple

from django.utils.formats import date_format, time_format
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobs.core.envelope import timestamp
from django_jobs.features.workflows import steps
from django_jobs.models import Batch, Hold, WorkflowStep
from django_jobs.operations import phrases
from django_jobs.operations.status import QueueStatus
from django_jobs.operations.waiting import WaitingJob


class Reason(NamedTuple):
    tone: str  # bad, warn, good or idle
    text: str


def reasons(job: WaitingJob, queue: QueueStatus | None, *, is_delayed: bool, is_in_outbox: bool) -> list[Reason]:
    if job.dropped:
        return [Reason("idle", why_dropped(job))]
    found = []
    if job.limit:
        found.append(Reason("warn", _limit(job.limit)))
    elif job.rate:
        found.append(
            Reason(
                "warn", _("%(limit)s. Its turn comes at %(until)s") % {"limit": _limit(job.rate), "until": _until(job)}
            )
        )
    elif job.flow:
        found.append(_turn(job.flow, is_callback=job.is_callback))
    elif job.step:
        found.append(Reason("idle", workflow_wait(job.step)))
    elif job.is_gathered:
        found.append(Reason("idle", _("Waiting to share a call with other items")))
    elif job.is_blocked:
        found.append(Reason("warn", _("Waiting for another job that has its key")))
    elif is_delayed or job.due_in:
        found.append(_delay(job))
    elif is_in_outbox:
        found.append(Reason("warn", _("In the outbox, until a worker can pass it to the broker")))
    if queue and queue.paused:
        found.append(Reason("warn", _("The queue is paused")))
    if queue and not queue.workers:
        found.append(Reason("bad", _("No worker serves this queue")))
    return found or [Reason("good", _("Waiting for a free worker"))]


def why_dropped(job: WaitingJob) -> str:
    return {
        "cancelled": _("Will not run: it was cancelled. A worker will drop it."),
        "ended": _("Will not run: it has ended already. A worker will drop it."),
        "stale": _("Will not run: this is an old copy of the job. A worker will drop it."),
        "flow cancelled": _("Will not run: its batch or chain was cancelled. A worker will drop it."),
        "unreachable": _("Will not run: its batch or chain has ended without it."),
        "superseded": _("Will not run: a later dispatch took its place. A worker will drop it."),
        "duplicate": _("Will not run: another job with its unique key has started. A worker will drop it."),
    }[job.dropped or "ended"]


def _limit(hold: Hold) -> str:
    words = {"name": hold.name, "size": hold.size, "period": phrases.duration(hold.period / 1000)}
    if hold.period:
        return _("Blocked by the rate limit “%(name)s”: %(size)s in %(period)s") % words
    return _("Blocked by the concurrency limit “%(name)s”: %(size)s at a time") % words


def _turn(flow: Batch, *, is_callback: bool) -> Reason:
    if is_callback:
        return Reason("idle", _("It is a callback of “%s”, which has not called it") % flow)
    if flow.sequential and flow.failed:
        return Reason("bad", _("An earlier link of “%s” failed. Retry that to resume the chain.") % flow)
    return Reason("idle", _("Waiting for its turn in “%s”") % flow)


def _until(job: WaitingJob) -> str:
    moment = phrases.from_timestamp(timestamp(job.due_in) if job.due_in else job.due_at)
    if moment is None:
        return phrases.NOTHING
    day = "" if job.due_in < 43200 else f"{date_format(moment, 'SHORT_DATE_FORMAT')} "
    return f"{day}{time_format(moment, 'H:i:s')} ({phrases.relative(moment)})"


def _delay(job: WaitingJob) -> Reason:
    words = {"until": _until(job)}
    if job.lacks_code:
        return Reason("warn", _("Waiting for a worker that has its code, until %(until)s") % words)
    if job.failures:
        text = ngettext(
            "Backing off until %(until)s, after %(count)d failed attempt: %(error)s",
            "Backing off until %(until)s, after %(count)d failed attempts: %(error)s",
            job.failures,
        )
        return Reason("warn", text % (words | {"count": job.failures, "error": job.last_error}))
    if job.was_released:
        return Reason("idle", _("It released itself until %(until)s") % words)
    if "bulk" in job.features and (job.due_at or 0) <= timestamp():
        return Reason("idle", _("Gathering other items for its call until %(until)s") % words)
    text = _("Debounced until %(until)s") if "debounce" in job.features else _("Delayed until %(until)s")
    return Reason("idle", text % words)


def workflow_wait(step: WorkflowStep) -> str:
    deadline = phrases.from_timestamp(step.deadline)
    words = {"name": step_label(step), "when": phrases.relative(deadline) if deadline else phrases.NOTHING}
    if step.kind == steps.SLEEP:
        return _("Sleeps at “%(name)s”. Due to wake: %(when)s") % words
    if step.kind != steps.EVENT:
        return _("Waits for the child “%(name)s”") % words
    text = _("Waits for the event “%(name)s”. Timeout: %(when)s") if deadline else _("Waits for the event “%(name)s”")
    return text % (words | {"name": step.name})


def step_label(step: WorkflowStep) -> str:
    return steps.Step(step.workflow_id, step.kind, step.name, step.number).label
