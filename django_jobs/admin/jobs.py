"""The page of any one job, and the search for jobs."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _

from django_jobs.admin import formats
from django_jobs.admin.job_page import page_context
from django_jobs.admin.job_search import search_context
from django_jobs.admin.pages import PageAdmin
from django_jobs.conf import get_settings
from django_jobs.models import Batch, FailedJob, Job, QueuedJob
from django_jobs.operations.finding import FoundJob, JobNotFound, find_job
from django_jobs.operations.query import MOST_CHARACTERS
from django_jobs.operations.searching import GREATEST_DEPTH


class JobAdmin(PageAdmin):
    """It has no permission of its own. A user sees the waiting, failed or ended jobs that they may see elsewhere."""

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return bool(self.visible_kinds(request))

    def visible_kinds(self, request: HttpRequest) -> list[str]:
        allowed = {
            "failed": self.link(request, FailedJob, "changelist"),
            "waiting": self.link(request, QueuedJob, "changelist"),
            "recent": request.user.has_perm("django_jobs.view_jobrecord"),
        }
        return [kind for kind in allowed if allowed[kind]]

    def may_see(self, request: HttpRequest, job: FoundJob) -> bool:
        kind = "failed" if job.failed else "waiting" if job.is_live else "recent"
        if kind not in self.visible_kinds(request):
            return False
        if not job.failed:
            return True
        failures = self.admin_site.get_model_admin(FailedJob)  # A project's subclass may hide some failed jobs.
        is_listed = failures.get_queryset(request).filter(pk=job.failed.pk).exists()
        return is_listed and failures.has_view_permission(request, job.failed)

    def get_urls(self) -> list[URLPattern]:
        return [*super().get_urls(), self.route("<path:object_id>/", self.detail_view, "change")]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        self.require_view(request)
        if job := self._with_id(request, request.GET.get("q", "")):
            return HttpResponseRedirect(self.link(request, Job, "change", job.id))
        return self.render(request, "search", title=_("Find a job"), **search_context(self, request))

    def _with_id(self, request: HttpRequest, text: str) -> FoundJob | None:
        """Return the job if the text is its whole id, which spares a search through the text of every job."""
        with suppress(ValueError, JobNotFound):
            job = find_job(UUID(text.strip()).hex, GREATEST_DEPTH)
            return job if self.may_see(request, job) else None
        return None

    def detail_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        self.require_view(request)
        try:
            job = find_job(object_id, GREATEST_DEPTH)
        except JobNotFound as missing:
            return self._missing(request, object_id, missing)
        if not self.may_see(request, job):
            raise PermissionDenied
        return self.render(request, "job", title=job.name, **page_context(self, request, job))

    def _missing(self, request: HttpRequest, job_id: str, missing: JobNotFound) -> HttpResponse:
        is_flow = job_id.isalnum() and Batch.objects.filter(id=job_id).exists()
        if is_flow and (url := self.link(request, Batch, "change", job_id)):
            return HttpResponseRedirect(url)
        response = self.render(
            request,
            "missing_job",
            title=_("Job not found"),
            job_id=job_id,
            gaps=missing.gaps if "waiting" in self.visible_kinds(request) else (),
            history=get_settings().history and formats.duration(get_settings().history),
            search_url=self.link(request, Job, "changelist", q=job_id[:MOST_CHARACTERS]),
        )
        response.status_code = 404
        return response
