from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _

from django_jobs.admin import formats
from django_jobs.admin.pages import PageAdmin, posted
from django_jobs.core.envelope import timestamp
from django_jobs.exceptions import InvalidSchedule
from django_jobs.features.schedules.declaring import declared
from django_jobs.features.schedules.overview import run_now, summarise
from django_jobs.models import Batch, FailedJob

_OVERDUE_AFTER = 60
_OUTCOMES = {
    "unfinished": ("idle", _("Unfinished")),
    "failed": ("bad", _("Failed")),
    "cancelled": ("warn", _("Cancelled")),
    "finished": ("good", _("Done")),
}


class ScheduleAdmin(PageAdmin):
    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        return [*super().get_urls(), self.action("run", "run_schedule", self.run)]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        self.require_view(request)
        plans, problems = {}, []
        for declaration in declared:
            try:
                plans[declaration] = declaration.plan()
            except InvalidSchedule as error:  # A web server runs no system checks.
                problems.append(("bad", str(error)))
        schedules = summarise(plans)
        runs = [each.last_id for each in schedules if each.last_id]
        failed = FailedJob.objects.filter(job_id__in=runs).values_list("job_id", "id")
        flows = Batch.objects.filter(id__in=runs).values_list("id", flat=True)
        urls = {job_id: self.link(request, FailedJob, "change", row_id) for job_id, row_id in failed}
        urls |= {flow_id: self.link(request, Batch, "change", flow_id) for flow_id in flows}
        rows = [
            {
                "schedule": each,
                "name": formats.split_name(each.name),
                "last": formats.when(each.last_run),
                "outcome": _OUTCOMES.get(each.last_status or ""),
                "url": urls.get(each.last_id or ""),
                "next": formats.when(each.next_run),
                "is_overdue": each.next_run and each.next_run.timestamp() * 1000 < timestamp(-_OVERDUE_AFTER),
            }
            for each in schedules
        ]
        return self.render(
            request,
            "schedules",
            title=_("Schedules"),
            rows=rows,
            notes=problems,
            can_run=self.may(request, "run_schedule"),
        )

    def run(self, request: HttpRequest) -> None:
        name = posted(request, "name")
        if run_now(name):
            self.report(request, _("Dispatched a run of “%s”.") % name)
        else:
            messages.warning(request, _("“%s” was not dispatched, since its last run has not ended.") % name)
