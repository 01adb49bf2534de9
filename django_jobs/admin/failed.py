import re
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.db.models.functions import Left
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed
from django.urls import URLPattern, reverse
from django.utils.html import format_html
from django.utils.text import Truncator, smart_split
from django.utils.translation import gettext_lazy as _

from django_jobs.admin import consequences, formats
from django_jobs.admin.groups import groups_context
from django_jobs.admin.job_page import page_context
from django_jobs.admin.lists import (
    GroupFilter,
    IndexedValuesFilter,
    ListAdmin,
    PagedChangeList,
    SearchDepthFilter,
    cell,
    confirmed_up_to,
    selects_all,
)
from django_jobs.admin.outcomes import delete_and_report, report_gone, retry_and_report
from django_jobs.models import FailedJob, Job, JobRecord
from django_jobs.operations.arguments import summaries
from django_jobs.operations.failed import last_failed_row_id
from django_jobs.operations.finding import of_failure
from django_jobs.operations.masking import mask_urls

Rows = QuerySet[FailedJob]

SEARCH_DEPTH = 20_000
_SUMMARY_LENGTH = 120
_INDEXED = ("fingerprint", "name", "exception_type", "queue")
_JOB_ID = re.compile("[0-9a-f]{32}")


class FailedJobList(PagedChangeList):
    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        found = summaries(FailedJob.objects.filter(id__in=[failed.id for failed in self.result_list]))
        for failed in self.result_list:
            failed.arguments = found.get(failed.id, "")

    def url_for_result(self, result: Any) -> str:
        """Link to the job's own address, which still works after a retry."""
        if not self.model_admin.admin_site.is_registered(Job):
            return super().url_for_result(result)
        return reverse(
            "admin:django_jobs_job_change", args=[result.job_id], current_app=self.model_admin.admin_site.name
        )


def _found_only_by_secrets(found: Rows, term: str) -> list[int]:
    """Return the rows in which a word of the search occurs only in a masked part of a URL."""
    words = [word.strip("'\"").casefold() for word in smart_split(term)]
    hidden = []
    for row_id, name, exception in (
        found.filter(exception__contains="/").values_list("id", "name", "exception").iterator()
    ):
        stored, shown = exception.casefold(), f"{name} {mask_urls(exception)}".casefold()
        if any(word in stored and word not in shown for word in words):
            hidden.append(row_id)
    return hidden


class FailedJobAdmin(ListAdmin):
    change_list_template = "django_jobs/admin/failed_list.html"
    list_display = ("job", "summary", "place", "age")
    list_filter = (
        SearchDepthFilter,
        ("fingerprint", GroupFilter),
        "failed_at",
        ("queue", IndexedValuesFilter),
        ("name", IndexedValuesFilter),
        ("exception_type", IndexedValuesFilter),
    )
    search_fields = ("job_id__startswith", "name", "exception")
    search_help_text = _("Searches job ids, names and exceptions. The Search tab also finds a job by its arguments.")
    # delete_selected replaces Django's action of that name, which would load every row.
    actions = ("retry_selected", "delete_selected")

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("django_jobs.delete_failedjob")

    def has_retry_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("django_jobs.retry_failedjob")

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return FailedJobList

    def get_queryset(self, request: HttpRequest) -> Rows:
        rows = FailedJob.objects.defer("envelope", "traceback", "exception")
        return rows.annotate(exception_head=Left("exception", _SUMMARY_LENGTH + 1))

    def get_ordering(self, request: HttpRequest) -> tuple[str, ...]:
        """Order by newest first. Naming the filtered column makes the planner use that column's index."""
        chosen = [column for column in _INDEXED if len(request.GET.getlist(column)) == 1]
        if chosen:
            return f"-{chosen[0]}", "-id"
        return ("-failed_at", "-id") if "failed_at__lt" in request.GET else ("-id",)

    def get_search_results(self, request: HttpRequest, queryset: Rows, search_term: str) -> tuple[Rows, bool]:
        term = search_term.strip()
        if _JOB_ID.fullmatch(term) and (exact := queryset.filter(job_id=term)).exists():
            return exact, False
        if term and request.GET.get("depth") != "all":
            # No index serves a search for text.
            ids = queryset.order_by(*self.get_ordering(request)).values_list("id", flat=True)
            if too_old := list(ids[SEARCH_DEPTH : SEARCH_DEPTH + 1]):
                queryset = queryset.filter(id__gt=too_old[0])
                text = _("Only the newest %s were searched. To search further, set the search depth to “Everything”.")
                messages.warning(request, text % formats.number(SEARCH_DEPTH))
        found, has_duplicates = super().get_search_results(request, queryset, search_term)
        return found.exclude(id__in=_found_only_by_secrets(found, term)) if term else found, has_duplicates

    @admin.display(description=_("job"))
    def job(self, failed: Any) -> str:
        name = cell("name", name=formats.split_name(failed.name))
        return format_html('{}<code class="jobs-arguments">{}</code>', name, failed.arguments)

    @admin.display(description=_("queue"))
    def place(self, failed: FailedJob) -> str:
        return format_html("{} <small>{}</small>", failed.queue, failed.connection)

    @admin.display(description=_("failed"))
    def age(self, failed: FailedJob) -> str:
        return cell("time", when=formats.when(failed.failed_at))

    @admin.display(description=_("exception"))
    def summary(self, failed: Any) -> str:
        return Truncator(mask_urls(failed.exception_head)).chars(_SUMMARY_LENGTH)

    def get_urls(self) -> list[URLPattern]:
        return [
            *super().get_urls(),
            self.route("groups/", self.groups_view, "groups"),
            self.route("<str:object_id>/change/", self.detail_view, "change"),
            self.route("<str:object_id>/retry/", self.retry_view, "retry"),
            self.route("<str:object_id>/delete/", self.forget_view, "delete"),
        ]

    def groups_view(self, request: HttpRequest) -> HttpResponse:
        self.require_view(request)
        allowed = {"can_retry": self.has_retry_permission(request), "can_delete": self.has_delete_permission(request)}
        return self.render(request, "groups", title=_("Failures"), **allowed, **groups_context(self, request))

    def detail_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        failed = self._find(request, object_id, is_allowed=True)
        if failed is None:
            return self._to_list(request)
        job = of_failure(failed, JobRecord.objects.filter(id=failed.job_id).first())
        return self.render(request, "job", title=job.name, **page_context(self, request, job))

    def retry_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if request.method != "POST":
            return HttpResponseNotAllowed(["POST"])
        if failed := self._find(request, object_id, is_allowed=self.has_retry_permission(request)):
            retry_and_report(request, FailedJob.objects.filter(pk=failed.pk), str(failed))
        return self._to_list(request)

    def forget_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if failed := self._find(request, object_id, is_allowed=self.has_delete_permission(request)):
            if not self.has_delete_permission(request, failed):
                raise PermissionDenied
            if request.method != "POST":
                lines = [failed, *consequences.of_failed_jobs(FailedJob.objects.filter(pk=failed.pk), deletes=True)]
                return self.confirm(request, _("Delete a failed job"), lines, _("Delete"))
            delete_and_report(request, FailedJob.objects.filter(pk=failed.pk), str(failed))
        return self._to_list(request)

    @admin.action(description=_("Retry selected failed jobs"), permissions=["retry"])
    def retry_selected(self, request: HttpRequest, queryset: Rows) -> HttpResponse | None:
        if selects_all(request):
            return self._once_confirmed(request, queryset, deletes=False)
        retry_and_report(request, queryset)
        return None

    @admin.action(description=_("Delete selected failed jobs"), permissions=["delete"])
    def delete_selected(self, request: HttpRequest, queryset: Rows) -> HttpResponse | None:
        return self._once_confirmed(request, queryset, deletes=True)

    def _once_confirmed(self, request: HttpRequest, rows: Rows, *, deletes: bool) -> HttpResponse:
        if (up_to := confirmed_up_to(request)) is not None:
            (delete_and_report if deletes else retry_and_report)(request, rows.filter(id__lte=up_to))
            return self.go_back(request, request.get_full_path())
        up_to = last_failed_row_id()
        lines = [*consequences.of_failed_jobs(rows, deletes=deletes), *self.scope(request)]
        if "fingerprint" in request.GET and (example := rows.first()):
            cause = " · ".join(filter(None, (example.exception_type, example.name, example.location)))
            lines.insert(1, _("Only those of one cause: %s") % cause)
        title, button = (_("Delete failed jobs"), _("Delete")) if deletes else (_("Retry failed jobs"), _("Retry"))
        return self.confirm(request, title, lines, button, destroys=deletes, up_to=up_to)

    def _find(self, request: HttpRequest, object_id: str, *, is_allowed: bool) -> FailedJob | None:
        if not (is_allowed and self.has_view_permission(request)):
            raise PermissionDenied
        failed: FailedJob | None = None
        if re.fullmatch("[0-9]{1,18}", object_id):
            failed = self.get_queryset(request).defer(None).filter(pk=object_id).first()
        if failed is None:
            report_gone(request)
        elif not self.has_view_permission(request, failed):
            raise PermissionDenied
        return failed

    def _to_list(self, request: HttpRequest) -> HttpResponse:
        return self.go_back(request, self.list_url(request))
