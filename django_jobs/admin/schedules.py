from typing import Any

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _

from django_jobs.admin import formats
from django_jobs.admin.pages import PageAdmin, posted, read_page
from django_jobs.core.envelope import UNSTORABLE
from django_jobs.exceptions import InvalidSchedule
from django_jobs.features.schedules.controls import pause_schedule, resume_schedule, start_extra_run
from django_jobs.features.schedules.declaring import declared
from django_jobs.features.schedules.overview import ScheduleSummary, summarise
from django_jobs.features.schedules.stored import schedulable_jobs
from django_jobs.lifecycle.pruning import records_under
from django_jobs.lifecycle.states import State
from django_jobs.models import Batch, Job, JobRecord, StoredSchedule
from django_jobs.operations.serving import Place

_PAGE_SIZE = 50
_OUTCOMES = {
    "unfinished": ("idle", _("Unfinished")),
    "failed": ("bad", _("Failed")),
    "cancelled": ("warn", _("Cancelled")),
    "skipped": ("warn", _("Skipped")),
    "finished": ("good", _("Done")),
    "unknown": ("idle", _("Unknown")),
}


def _queues_of(run_id: str) -> set[Place]:
    """Return the queues in which a run's job waits, or the jobs of its chain or batch."""
    own: QuerySet[JobRecord] = JobRecord.objects.filter(id=run_id)
    waiting = (records.filter(state__lt=State.RUNNING) for records in (own, records_under(run_id)))
    return {place for records in waiting for place in records.values_list("connection", "queue").distinct()}


class ScheduleAdmin(PageAdmin):
    """Lists the declared schedules, and then the stored ones."""

    def get_urls(self) -> list[URLPattern]:
        return [
            *super().get_urls(),
            self.action("run", "run_schedule", self.run),
            self.action("pause", "pause_schedule", self.pause),
            self.action("resume", "pause_schedule", self.resume),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        self.require_view(request)
        text = UNSTORABLE.sub("\ufffd", request.GET.get("q", "").strip()[:255])
        plans, problems = [], []
        for declaration in declared:
            try:
                if text.lower() in (plan := declaration.plan()).name.lower():
                    plans.append((declaration, plan))
            except InvalidSchedule as error:  # A web server runs no system checks.
                problems.append(("bad", str(error)))
        plans.sort(key=lambda pair: pair[1].name)
        stored = StoredSchedule.objects.filter(name__icontains=text).order_by("name")

        def read(skip: int, count: int) -> list[ScheduleSummary]:
            first, last = (max(0, index - len(plans)) for index in (skip, skip + count))
            return summarise(dict(plans[skip : skip + count]), stored[first:last])

        schedules, pager = read_page(request, _PAGE_SIZE, read)
        can_add = schedulable_jobs() and request.user.has_perm("django_jobs.add_storedschedule")
        return self.render(
            request,
            "schedules",
            title=_("Schedules"),
            rows=self.rows(request, schedules),
            pager=pager,
            q=text,
            notes=problems,
            add_url=can_add and self.link(request, StoredSchedule, "add"),
            can_search=text or pager["previous"] or pager["next"],
            can_run=self.may(request, "run_schedule"),
            can_pause=self.may(request, "pause_schedule"),
        )

    def rows(self, request: HttpRequest, schedules: list[ScheduleSummary]) -> list[dict[str, Any]]:
        runs = [each.last_id for each in schedules if each.last_id]
        urls = {
            run_id: self.link(request, page, "change", run_id)
            for model, page in ((JobRecord, Job), (Batch, Batch))
            for run_id in model.objects.filter(id__in=runs).values_list("id", flat=True)
        }
        return [
            {
                "schedule": each,
                "name": formats.split_name(each.name),
                "edit_url": each.stored_id and self.link(request, StoredSchedule, "change", each.stored_id),
                "last": formats.when(each.last_run),
                "outcome": _OUTCOMES.get(each.last_status or ""),
                "url": urls.get(each.last_id or ""),
                "next": formats.when(each.next_run),
            }
            for each in schedules
        ]

    def run(self, request: HttpRequest) -> None:
        name = posted(request, "name")
        run = start_extra_run(name)
        if run.id and not run.skipped:
            self.report(request, _("Dispatched a run of “%s”.") % name, _queues_of(run.id))
        elif run.id:
            messages.warning(request, _("“%s” was not dispatched, since its unique job is queued already.") % name)
        else:
            messages.warning(request, _("“%s” was not dispatched, since its last run has not ended.") % name)

    def pause(self, request: HttpRequest) -> None:
        if pause_schedule(name := posted(request, "name")):
            self.report(request, _("Paused “%s”. A run that was dispatched already still runs.") % name)
        else:
            messages.warning(request, _("“%s” was paused already.") % name)

    def resume(self, request: HttpRequest) -> None:
        if resume_schedule(name := posted(request, "name")):
            self.report(request, _("Resumed “%s”, from its next slot on.") % name)
        else:
            messages.warning(request, _("“%s” was not paused.") % name)
