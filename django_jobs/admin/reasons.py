"""Says why a job waits."""

from django.utils.formats import date_format, time_format
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobs.admin import formats
from django_jobs.admin.health import Finding
from django_jobs.core.envelope import timestamp
from django_jobs.models import Batch, Hold
from django_jobs.operations.status import QueueStatus
from django_jobs.operations.waiting import WaitingJob


def reasons(job: WaitingJob, queue: QueueStatus | None, *, is_delayed: bool, is_in_outbox: bool) -> list[Finding]:
    if job.dropped:
        return [Finding("idle", why_dropped(job))]
    found = []
    if job.limit:
        found.append(Finding("warn", _limit(job.limit)))
    elif job.rate:
        found.append(
            Finding(
                "warn", _("%(limit)s. Its turn comes at %(until)s") % {"limit": _limit(job.rate), "until": _until(job)}
            )
        )
    elif job.flow:
        found.append(_turn(job.flow))
    elif job.is_gathered:
        found.append(Finding("idle", _("Waiting to share a call with other items")))
    elif is_delayed or job.due_in:
        found.append(_delay(job))
    elif is_in_outbox:
        found.append(Finding("warn", _("In the outbox, until a worker can pass it to the broker")))
    if queue and queue.paused:
        found.append(Finding("warn", _("The queue is paused")))
    if queue and not queue.workers:
        found.append(Finding("bad", _("No worker serves this queue")))
    return found or [Finding("good", _("Waiting for a free worker"))]


def why_dropped(job: WaitingJob) -> str:
    return {
        "cancelled": _("Will not run: it was cancelled. A worker will drop it."),
        "ended": _("Will not run: it has ended already. A worker will drop it."),
        "stale": _("Will not run: this is an old copy of the job. A worker will drop it."),
        "flow cancelled": _("Will not run: its batch or chain was cancelled. A worker will drop it."),
        "superseded": _("Will not run: a later dispatch took its place. A worker will drop it."),
        "duplicate": _("Will not run: another job with its unique key has started. A worker will drop it."),
    }[job.dropped or "ended"]


def _limit(hold: Hold) -> str:
    words = {"name": hold.name, "size": hold.size, "period": formats.duration(hold.period / 1000)}
    if hold.period:
        return _("Blocked by the rate limit “%(name)s”: %(size)s in %(period)s") % words
    return _("Blocked by the concurrency limit “%(name)s”: %(size)s at a time") % words


def _turn(flow: Batch) -> Finding:
    if flow.sequential and flow.failed:
        return Finding("bad", _("An earlier link of “%s” failed. Retry that to resume the chain.") % flow)
    return Finding("idle", _("Waiting for its turn in “%s”") % flow)


def _until(job: WaitingJob) -> str:
    moment = formats.from_timestamp(timestamp(job.due_in) if job.due_in else job.due_at)
    if moment is None:
        return formats.NOTHING
    day = "" if job.due_in < 43200 else f"{date_format(moment, 'SHORT_DATE_FORMAT')} "
    return f"{day}{time_format(moment, 'H:i:s')} ({formats.relative(moment)})"


def _delay(job: WaitingJob) -> Finding:
    words = {"until": _until(job)}
    if job.lacks_code:
        return Finding("warn", _("Waiting for a worker that has its code, until %(until)s") % words)
    if job.failures:
        text = ngettext(
            "Backing off until %(until)s, after %(count)d failed attempt: %(error)s",
            "Backing off until %(until)s, after %(count)d failed attempts: %(error)s",
            job.failures,
        )
        return Finding("warn", text % (words | {"count": job.failures, "error": job.last_error}))
    if job.was_released:
        return Finding("idle", _("It released itself until %(until)s") % words)
    if "bulk" in job.features and (job.due_at or 0) <= timestamp():
        return Finding("idle", _("Gathering other items for its call until %(until)s") % words)
    text = _("Debounced until %(until)s") if "debounce" in job.features else _("Delayed until %(until)s")
    return Finding("idle", text % words)
