import math
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.db.models import F, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from django_jobs.admin import consequences, formats
from django_jobs.admin.flows import Tree, progress_of, status_of
from django_jobs.admin.lists import ListAdmin, PagedChangeList, capped_count, cell, confirmed_up_to
from django_jobs.admin.outcomes import retry_and_report
from django_jobs.admin.pages import COUNT_CAP, posted
from django_jobs.exceptions import JobsError
from django_jobs.lifecycle.states import State
from django_jobs.models import Batch, FailedJob, JobRecord
from django_jobs.operations.failed import last_failed_row_id
from django_jobs.operations.trees import callback_states

_CANCELLING = _(
    "Members that have not started are skipped, in nested batches and chains too. Those that are running finish."
)


class BatchList(PagedChangeList):
    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        callbacks = callback_states([batch.id for batch in self.result_list])
        for batch in self.result_list:
            batch.callback_states = callbacks.get(batch.id, ())


class BatchAdmin(ListAdmin):
    """Lists the outermost batches and chains. An action also applies to those nested inside them."""

    list_display = ("title", "status", "bar", "failed", "age")
    list_display_links = ("title",)
    list_filter = ("created_at", "sequential")
    search_fields = ("id__startswith", "name")
    search_help_text = _("Searches ids and names.")
    ordering = ("-created_at",)
    actions = ("retry_selected", "cancel_selected")

    def has_retry_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("django_jobs.retry_failedjob")

    def has_cancel_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("django_jobs.cancel_batch")

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[BatchList]:
        return BatchList

    def get_queryset(self, request: HttpRequest) -> QuerySet[Batch]:
        return Batch.objects.filter(root_id=F("id")).defer("options", "error")

    @admin.display(description=_("name"))
    def title(self, batch: Batch) -> str:
        return format_html("{}<br><small>{}</small>", batch.name, batch.id) if batch.name else str(batch)

    @admin.display(description=_("created"))
    def age(self, batch: Batch) -> str:
        return cell("time", when=formats.when(batch.created_at))

    @admin.display(description=_("status"))
    def status(self, batch: Any) -> str:
        return format_html('<span class="jobs-badge jobs-{}">{}</span>', *status_of(batch, batch.callback_states))

    @admin.display(description=_("progress"))
    def bar(self, batch: Batch) -> str:
        progress = progress_of(batch)
        return format_html("{}{}", cell("progress", node=progress), progress["progress"])

    def get_urls(self) -> list[URLPattern]:
        return [
            *super().get_urls(),
            self.action("retry", "retry_failedjob", self.retry),
            self.action("cancel", "cancel_batch", self.cancel),
            self.route("<str:object_id>/change/", self.tree_view, "change"),
        ]

    def tree_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        self.require_view(request)
        if not (flow := self._find(request, object_id)):
            return self.go_back(request, self.link(request, Batch, "changelist"))
        tree = Tree(flow, partial(self.link, request))
        outer = flow.path.strip("/").split("/")[-2:-1]
        return self.render(
            request,
            "batch",
            title=str(flow),
            root=tree.branch(tree.root),
            outer_url=outer and self.link(request, Batch, "change", *outer),
            created=formats.when(flow.created_at),
            finished=formats.when(flow.finished_at),
            has_failed_jobs=_has_failed_jobs(flow, tree),
            can_retry=self.has_retry_permission(request),
            can_cancel=self.has_cancel_permission(request),
        )

    def _find(self, request: HttpRequest, flow_id: str) -> Batch | None:
        flow = Batch.objects.filter(id=flow_id).first() if flow_id.isalnum() else None
        if flow and self.get_queryset(request).filter(id=flow.root_id).exists():
            self.require_view(request, flow)
            return flow
        messages.warning(request, _("No such batch or chain is left. It may have been pruned."))
        return None

    def retry(self, request: HttpRequest) -> None:
        if flow := self._find(request, posted(request, "batch")):
            retry_and_report(request, _failed_jobs(flow.with_descendants()))

    def cancel(self, request: HttpRequest) -> HttpResponse | None:
        if not (flow := self._find(request, posted(request, "batch"))):
            return None
        if "ask" in request.POST and not (flow.finished or flow.cancelled):
            lines = [_("“%s” ends, and cannot be resumed.") % flow, _CANCELLING, *consequences.of_cancelling(flow.id)]
            return self.confirm(request, _("Cancel a batch or chain"), lines, _("Cancel for good"))
        self._cancel(request, Batch.objects.filter(id=flow.id))
        return None

    @admin.action(description=_("Retry the failed jobs of selected batches"), permissions=["retry"])
    def retry_selected(self, request: HttpRequest, queryset: QuerySet[Batch]) -> HttpResponse | None:
        failed = _failed_jobs(Batch.objects.filter(root_id__in=queryset.order_by().values("id")))
        if (up_to := confirmed_up_to(request)) is None:
            up_to, lines = (
                last_failed_row_id(),
                [*consequences.of_failed_jobs(failed, deletes=False), *self.scope(request)],
            )
            return self.confirm(
                request, _("Retry the failed jobs of batches"), lines, _("Retry"), destroys=False, up_to=up_to
            )
        retry_and_report(request, failed.filter(id__lte=up_to))
        return None

    @admin.action(description=_("Cancel selected batches"), permissions=["cancel"])
    def cancel_selected(self, request: HttpRequest, queryset: QuerySet[Batch]) -> HttpResponse | None:
        if (up_to := confirmed_up_to(request)) is not None:
            self._cancel(
                request, queryset.filter(created_at__lte=formats.from_timestamp(up_to * 1000) or timezone.now())
            )
            return None
        count = capped_count(queryset.filter(finished_at=None, cancelled_at=None))
        text = ngettext(
            "This cancels %s batch or chain that has not ended.",
            "This cancels %s batches and chains that have not ended.",
            count,
        )
        lines = [text % formats.number(count, COUNT_CAP), *self.scope(request), _CANCELLING]
        return self.confirm(
            request, _("Cancel batches"), lines, _("Cancel for good"), up_to=math.ceil(timezone.now().timestamp())
        )

    def _cancel(self, request: HttpRequest, batches: QuerySet[Batch]) -> None:
        count = 0
        try:
            for batch in batches.filter(finished_at=None, cancelled_at=None):
                if batch.cancel():
                    count += 1
                    self.log_change(request, batch, str(_("Cancelled.")))
        except JobsError as error:
            messages.error(request, _("Stopped early. %s") % error)
        if count:
            text = ngettext("Cancelled %(count)d batch.", "Cancelled %(count)d batches.", count) % {"count": count}
            messages.success(request, f"{text} {_('Members that are running will finish.')}")
        else:
            messages.warning(
                request, _("Nothing was cancelled. A batch that has ended or was cancelled stays as it is.")
            )


def _failed_jobs(flows: QuerySet[Batch]) -> QuerySet[FailedJob]:
    """Return the failed members and callbacks. Only the record of a callback names its flow."""
    failed = JobRecord.objects.filter(
        batch_id__in=flows.values("id"), role__in=JobRecord.Role.values, state=State.FAILED
    )
    return FailedJob.objects.filter(job_id__in=failed.values("id"))


def _has_failed_jobs(flow: Batch, tree: Tree) -> bool:
    if State.FAILED in tree.callbacks.get(flow.id, ()):
        return _failed_jobs(flow.with_descendants()).exists()
    # Pass the ids as a list. With a subquery, the planner may scan every failed job.
    with_failures = list(flow.with_descendants().filter(failed__gt=0).values_list("id", flat=True)[:500])
    return FailedJob.objects.filter(batch_id__in=with_failures).exists()
