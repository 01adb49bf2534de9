"""Builds the content of the search page."""

from typing import TYPE_CHECKING, Any

from django.core.exceptions import BadRequest
from django.http import HttpRequest
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _

from django_jobs.admin import formats
from django_jobs.admin.job_page import status_of
from django_jobs.conf import get_settings
from django_jobs.core.envelope import UNSTORABLE
from django_jobs.models import FailedJob, Job
from django_jobs.operations import recent, searching
from django_jobs.operations.arguments import summary, summary_of
from django_jobs.operations.describing import waits_of
from django_jobs.operations.finding import FoundJob
from django_jobs.operations.masking import mask_urls
from django_jobs.operations.query import MOST_CHARACTERS, Query, arguments_of
from django_jobs.operations.searching import Results
from django_jobs.operations.serving import is_unserved
from django_jobs.worker.controls import live_workers

if TYPE_CHECKING:
    from django_jobs.admin.jobs import JobAdmin

_TITLES = {"failed": _("Failed"), "waiting": _("Waiting or running"), "recent": _("Ended recently")}


def search_context(admin: "JobAdmin", request: HttpRequest) -> dict[str, Any]:
    text, kinds = request.GET.get("q", "").strip(), admin.visible_kinds(request)
    if UNSTORABLE.search(text):
        raise BadRequest("The search has a NUL character, which no database can look for.")
    only = request.GET.get("in", "")
    only = only if only in kinds else ""
    context = {
        "q": text,
        "only": only,
        "most_characters": MOST_CHARACTERS,
        "choices": [(_TITLES.get(kind, _("All")), _url(text, kind), kind == only) for kind in ("", *kinds)],
        "hidden_kinds": [title for kind, title in _TITLES.items() if kind not in kinds],
    }
    if len(text) > MOST_CHARACTERS:
        return context | {"is_too_long": True}
    return context | {"results": [_section(admin, request, text, kind) for kind in ([only] if only else kinds)]}


def _section(admin: "JobAdmin", request: HttpRequest, text: str, kind: str) -> dict[str, Any]:
    query, position = Query(text), request.GET.get("before", "")
    before = int(position) if position.isdecimal() and len(position) < 19 else None
    further, notes, is_deep = "", [], "deep" in request.GET
    depth = searching.GREATEST_DEPTH if is_deep else searching.DEPTH
    if kind == "waiting":
        results = searching.search_waiting(query, depth)
        further = _url(text, kind, deep=1) if results.is_cut and not (is_deep or results.has_more) else ""
    elif kind == "failed":
        failures = admin.admin_site.get_model_admin(FailedJob)
        results = searching.search_failed(query, failures.get_queryset(request), depth, before)
        results.jobs = [job for job in results.jobs if failures.has_view_permission(request, job.failed)]
    else:
        results, notes = searching.search_recent(query, before), _history_notes()
    waits, workers = waits_of(results.jobs), live_workers() if kind == "waiting" else []

    def status(job: FoundJob) -> tuple[str, Any]:
        return status_of(job.state, waits.get(job.id), has_worker=not is_unserved(job.connection, job.queue, workers))

    return {
        "title": _TITLES[kind],
        "rows": [_row(admin, request, job) | {"status": status(job)} for job in results.jobs],
        "gaps": _gaps(results),
        "notes": notes,
        "further": _url(text, kind, before=results.before, deep=int(results.is_cut)) if results.before else further,
        "has_more": results.has_more,
    }


def _gaps(results: Results) -> list[str]:
    if not results.has_more:
        return results.gaps
    return [] if results.before else [str(_("More jobs match. Add a word to narrow the search."))]


def _history_notes() -> list[str]:
    if not (age := get_settings().history):
        return [str(_("The recent history is off, so only tracked jobs are listed."))]
    words = {"age": formats.duration(age), "rows": formats.number(recent.MOST_ROWS)}
    notes = [_("The history keeps a run for %(age)s, and about %(rows)s runs at most.") % words]
    count, at = recent.sampling()
    if count and (moment := formats.from_timestamp(at)):
        text = _("The history is sampled: it left out %(count)s runs while workers were busy, most recently %(when)s.")
        notes.append(text % {"count": formats.number(count), "when": formats.relative(moment)})
    return notes


def _row(admin: "JobAdmin", request: HttpRequest, job: FoundJob) -> dict[str, Any]:
    ended_at = job.run.finished_at if job.run else job.record and job.record.finished_at
    due_at = job.stored.get("due_again", job.stored["due"]) if job.stored and job.state != "pending" else None
    return {
        "job": job,
        "url": admin.link(request, Job, "change", job.id),
        "name": formats.split_name(job.name),
        "summary": summary(job.stored) if job.stored else summary_of(arguments_of(job)),
        "error": mask_urls(job.failed.exception) if job.failed else "",
        "when": formats.when(job.failed.failed_at if job.failed else formats.from_timestamp(ended_at or due_at)),
        "is_due": job.is_live and due_at,
    }


def _url(text: str, kind: str, **more: int) -> str:
    parameters: dict[str, Any] = {"q": text, "in": kind, **more}
    return "?" + urlencode({key: value for key, value in parameters.items() if value})
