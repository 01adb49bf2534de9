"""An object's jobs, on its own admin page."""

from typing import Any

from django.contrib import admin
from django.db.models import Exists, Model, OuterRef
from django.db.models.functions import Left
from django.forms import Media
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from django_jobs.admin import formats
from django_jobs.admin.flows import TONES
from django_jobs.admin.pages import PageAdmin, link
from django_jobs.lifecycle.subjects import Subject
from django_jobs.models import FailedJob, Job, JobRecord, JobSubject
from django_jobs.operations.arguments import summaries
from django_jobs.operations.masking import mask_urls

_SHOWN = 20


class JobsMixin(admin.ModelAdmin):  # type: ignore[type-arg]
    """Lists the failed and tracked jobs that have the object as an argument, below its form."""

    @property
    def media(self) -> Media:
        return super().media + Media(PageAdmin.Media)

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        response = super().render_change_form(request, context, *args, **kwargs)
        obj: Any = context.get("original")
        is_a_page = obj is not None and not context.get("is_popup")
        if is_a_page and isinstance(response, TemplateResponse) and (jobs := self._jobs_of(request, obj)):
            # Extend the template that the admin chose, so that a project's own template keeps working.
            base = response.resolve_template(response.template_name)
            response.template_name = "django_jobs/admin/object.html"
            response.context_data = {
                **(response.context_data or {}),
                "jobs_base": base,
                "object_jobs": jobs,
                "jobs_url": link(self.admin_site, request, Job, "changelist"),
            }
        return response

    def _jobs_of(self, request: HttpRequest, obj: Model) -> dict[str, Any]:
        sees_failed = bool(link(self.admin_site, request, FailedJob, "changelist"))
        sees_tracked = request.user.has_perm("django_jobs.view_jobrecord")
        if not (sees_failed or sees_tracked):
            return {}
        subjects = JobSubject.objects.filter(subject__in=Subject.of(obj).related_digests).order_by("-id")
        failed = self._failed(request, subjects) if sees_failed else []
        tracked = self._tracked(subjects, {row["job"].job_id for row in failed}) if sees_tracked else []
        return {
            "failed": failed[:_SHOWN],
            "tracked": tracked[:_SHOWN],
            "shown": max(len(failed), len(tracked)) > _SHOWN and _SHOWN,
            "search_url": link(self.admin_site, request, Job, "changelist", q=f"{obj._meta.label_lower} {obj.pk}"),
            "can_retry": request.user.has_perm("django_jobs.retry_failedjob"),
        }

    def _failed(self, request: HttpRequest, subjects: Any) -> list[dict[str, Any]]:
        ids = _newest(subjects, FailedJob.objects.filter(job_id=OuterRef("job_id")))
        rows = FailedJob.objects.only("job_id", "name", "failed_at").annotate(head=Left("exception", 200))
        arguments = summaries(FailedJob.objects.filter(job_id__in=ids))
        return [
            {
                "job": failed,
                "summary": arguments.get(failed.pk),
                "exception": mask_urls(failed.head),
                "name": formats.split_name(failed.name),
                "at": formats.when(failed.failed_at),
                "url": link(self.admin_site, request, Job, "change", failed.job_id),
                "retry_url": link(self.admin_site, request, FailedJob, "retry", failed.pk),
            }
            for failed in sorted(rows.filter(job_id__in=ids), key=lambda failed: -failed.pk)
        ]

    def _tracked(self, subjects: Any, shown: set[str]) -> list[dict[str, Any]]:
        ids = _newest(subjects, JobRecord.objects.filter(id=OuterRef("job_id"), features__contains="track"))
        records = JobRecord.objects.only("name", "state", "finished_at").in_bulk(set(ids) - shown)
        return [
            {
                "job": record,
                "name": formats.split_name(record.name),
                "tone": TONES[record.state],
                "at": formats.when(formats.from_timestamp(record.finished_at)),
            }
            for record in (records[job_id] for job_id in ids if job_id in records)
        ]


def _newest(subjects: Any, jobs: Any) -> list[str]:
    return list(subjects.filter(Exists(jobs)).values_list("job_id", flat=True)[: _SHOWN + 1])
