"""Builds the content of one job's page."""

from typing import Any

from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from django_jobs.admin import formats
from django_jobs.admin.details import argument_sections, traceback_lines, value_rows
from django_jobs.admin.pages import PageAdmin
from django_jobs.conf import get_settings
from django_jobs.models import Batch, FailedJob, Job, QueuedJob, Workflow
from django_jobs.operations.describing import describe, known_arguments, waits_of
from django_jobs.operations.finding import TAKEN, FoundJob, find_in_database
from django_jobs.operations.queues import outbox_of, queued_connections
from django_jobs.operations.serving import is_unserved
from django_jobs.operations.waiting import WaitingJob
from django_jobs.worker.controls import live_workers

# The tone and the label of each state of a job, and of each outcome of an attempt.
STATES = {
    "pending": ("idle", _("waiting for its turn")),
    "blocked": ("warn", _("blocked")),
    "delayed": ("idle", _("delayed")),
    "outbox": ("warn", _("in the outbox")),
    "queued": ("main", _("queued")),
    "reserved": ("main", _("taken by a worker")),
    "running": ("main", _("running")),
    "succeeded": ("good", _("succeeded")),
    "failed": ("bad", _("failed")),
    "skipped": ("idle", _("skipped")),
    "cancelled": ("idle", _("cancelled")),
    "unknown": ("warn", _("state unknown")),
    "released": ("idle", _("released")),
    "interrupted": ("warn", _("interrupted")),
}


def status_of(state: str, wait: WaitingJob | None, *, has_worker: bool) -> tuple[str, Any]:
    if state in TAKEN and not has_worker:
        return "bad", _("worker lost")
    if wait and wait.dropped:
        return "idle", _("will not run")
    if wait and (wait.step or wait.is_gathered):
        return "main", _("waiting")
    return STATES["blocked" if wait and wait.rate else state]


def page_context(admin: PageAdmin, request: HttpRequest, job: FoundJob) -> dict[str, Any]:
    about, site, wait = describe(job), admin.admin_site, waits_of([job]).get(job.id)
    if job.stored:
        sections = argument_sections(job.stored, site, request)
    else:
        rows = value_rows(known_arguments(job), site, request)
        sections = [(_("Model instances among its arguments"), rows)] if rows else []
    parent_url = about.parent_id and admin.link(request, Job, "change", about.parent_id)
    parent = find_in_database(about.parent_id or "") if parent_url else None
    may_see_parent = parent and site.get_model_admin(Job).may_see(request, parent)  # type: ignore[attr-defined]
    times = {_("Due"): about.due_at, _("Started"): about.started_at, _("Ended"): about.finished_at}
    return {
        "job": about,
        "is_live": job.is_live or job.state == "unknown",
        "name": formats.split_name(job.name),
        "status": status_of(about.state, wait, has_worker=not is_unserved(job.connection, job.queue, live_workers())),
        "row": wait and _controls(admin, request, job, wait),
        "times": [(label, formats.when(formats.from_timestamp(at))) for label, at in times.items() if at],
        "sections": sections,
        "parent_name": parent.name if parent and may_see_parent else "",
        "parent_url": parent_url,
        "batch_url": about.batch_id and admin.link(request, Batch, "change", about.batch_id),
        "workflow_url": about.workflow_id and admin.link(request, Workflow, "change", about.workflow_id),
        "attempts": [
            {
                "info": attempt,
                "status": STATES[attempt.outcome],
                "at": formats.from_timestamp(attempt.finished_at),
                "took": attempt.seconds is not None and formats.duration(attempt.seconds),
                "lines": list(traceback_lines(attempt.traceback or "")),
            }
            for attempt in reversed(about.attempts)
        ],
        "log": [(formats.from_timestamp(line.at), line) for line in about.log],
        **(_failure(admin, request, job.failed) if job.failed else {}),
    }


def _controls(admin: PageAdmin, request: HttpRequest, job: FoundJob, wait: WaitingJob) -> dict[str, Any]:
    queued: Any = admin.admin_site.get_model_admin(QueuedJob)
    if job.state in ("pending", "blocked"):
        return dict(queued.controls(request, wait, ""))
    is_in_outbox = job.connection in queued_connections() and job.store is outbox_of(job.connection)
    return dict(queued.controls(request, wait, "outbox" if is_in_outbox else "ready"))


def _failure(admin: PageAdmin, request: HttpRequest, failed: FailedJob) -> dict[str, Any]:
    failures: Any = admin.admin_site.get_model_admin(FailedJob)
    has_connection = failed.connection in get_settings().connections
    may_retry, may_delete = failures.has_retry_permission(request), failures.has_delete_permission(request, failed)
    # The list passes its filters on, so that an action can return to the same list.
    filters = {key: value for key, value in request.GET.items() if key == "_changelist_filters"}
    return {
        "failed": failed,
        "lacks_connection": not has_connection,
        "after_retry": "" if filters else admin.link(request, Job, "change", failed.job_id),
        "group_url": admin.link(request, FailedJob, "changelist", fingerprint=failed.fingerprint),
        "retry_url": may_retry and has_connection and admin.link(request, FailedJob, "retry", failed.pk, **filters),
        "delete_url": may_delete and admin.link(request, FailedJob, "delete", failed.pk, **filters),
    }
