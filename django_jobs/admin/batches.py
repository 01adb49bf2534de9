from typing import Any

from django.contrib import admin, messages
from django.db.models import F, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from django_jobs.admin import formats
from django_jobs.admin.lists import ListAdmin, cell
from django_jobs.admin.outcomes import retry_and_report
from django_jobs.admin.pages import posted
from django_jobs.exceptions import JobsError
from django_jobs.lifecycle.states import State
from django_jobs.models import Batch, FailedJob, JobRecord, Workflow
from django_jobs.operations.trees import Node, tree_of

TONES: dict[int, str] = dict.fromkeys(State, "idle") | {
    State.BLOCKED: "warn",
    State.QUEUED: "main",
    State.RUNNING: "main",
    State.SUCCEEDED: "good",
    State.FAILED: "bad",
}


class BatchAdmin(ListAdmin):
    """Lists the outermost batches and chains. An action also applies to those nested inside them."""

    list_display = ("title", "status", "bar", "total", "failed", "age")
    list_display_links = ("title",)
    list_filter = ("created_at", "sequential")
    search_fields = ("id__startswith", "name")
    search_help_text = _("Searches ids and names.")
    ordering = ("-created_at",)
    actions = ("retry_selected", "cancel_selected")

    def has_delete_permission(self, request: HttpRequest, obj: Batch | None = None) -> bool:
        return False  # A batch's jobs need its row. Pruning deletes the row after they have ended.

    def has_retry_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("django_jobs.retry_failedjob")

    def has_cancel_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("django_jobs.cancel_batch")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Batch]:
        return Batch.objects.filter(root_id=F("id")).defer("options", "error")

    @admin.display(description=_("name"))
    def title(self, batch: Batch) -> str:
        return format_html("{}<br><small>{}</small>", batch.name, batch.id) if batch.name else str(batch)

    @admin.display(description=_("created"))
    def age(self, batch: Batch) -> str:
        return cell("time", when=formats.when(batch.created_at))

    @admin.display(description=_("status"))
    def status(self, batch: Batch) -> str:
        return format_html('<span class="jobs-badge jobs-{}">{}</span>', *_status(batch))

    @admin.display(description=_("progress"))
    def bar(self, batch: Batch) -> str:
        markup = '<progress max="100" value="{0}" aria-label="{1}"></progress>&nbsp;{0}%'
        return format_html(markup, batch.progress, batch)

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
        # Pass the ids as a list. With a subquery, the planner may scan every failed job.
        with_failures = list(flow.with_descendants().filter(failed__gt=0).values_list("id", flat=True)[:500])
        outer = flow.path.strip("/").split("/")[-2:-1]
        return self.render(
            request,
            "batch",
            title=str(flow),
            root=self._branch(request, tree_of(flow)),
            outer_url=outer and self.link(request, Batch, "change", *outer),
            created=formats.when(flow.created_at),
            finished=formats.when(flow.finished_at),
            has_failed_jobs=FailedJob.objects.filter(batch_id__in=with_failures).exists(),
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

    def _branch(self, request: HttpRequest, node: Node) -> dict[str, Any]:
        record, flow = node.record, node.flow
        shown: dict[str, Any] = {"record": record, "flow": flow}
        if record:
            is_callback = record.role != JobRecord.Role.MEMBER
            shown |= {"name": formats.split_name(record.name), "role": is_callback and record.get_role_display()}
            shown["status"] = TONES[record.state], record.get_state_display()
            if is_callback and record.state == State.PENDING:
                shown["status"] = "idle", _("not called")
            shown["url"] = node.failed_row and self.link(request, FailedJob, "change", node.failed_row)
            if "workflow" in record.features.split():
                shown["url"] = self.link(request, Workflow, "change", record.id) or shown["url"]
        if flow:
            shown |= {
                "status": _status(flow) if flow.started or flow.finished or not record else shown["status"],
                "url": self.link(request, Batch, "change", flow.id),
                "segments": _segments(flow),
                "children": [self._branch(request, child) for child in node.children],
                "hidden_members": node.hidden_members,
            }
        return shown

    def retry(self, request: HttpRequest) -> None:
        if flow := self._find(request, posted(request, "batch")):
            retry_and_report(request, flow.failed_jobs())

    def cancel(self, request: HttpRequest) -> None:
        if flow := self._find(request, posted(request, "batch")):
            self.cancel_selected(request, Batch.objects.filter(id=flow.id))

    @admin.action(description=_("Retry the failed jobs of selected batches"), permissions=["retry"])
    def retry_selected(self, request: HttpRequest, queryset: QuerySet[Batch]) -> None:
        trees = Batch.objects.filter(root_id__in=queryset.order_by().values("id"))
        retry_and_report(request, FailedJob.objects.filter(batch_id__in=trees.values("id")))

    @admin.action(description=_("Cancel selected batches"), permissions=["cancel"])
    def cancel_selected(self, request: HttpRequest, queryset: QuerySet[Batch]) -> None:
        count = 0
        try:
            for batch in queryset.filter(finished_at=None, cancelled_at=None):
                if batch.cancel():
                    count += 1
                    self.log_change(request, batch, str(_("Cancelled.")))
        except JobsError as error:
            messages.error(request, _("Stopped early. %s") % error)
        text = ngettext("Cancelled %(count)d batch.", "Cancelled %(count)d batches.", count) % {"count": count}
        self.message_user(request, text, messages.SUCCESS if count else messages.WARNING)


def _status(flow: Batch) -> tuple[str, Any]:
    if not flow.finished:
        return ("warn", _("cancelling")) if flow.cancelled else ("main", _("running"))
    if flow.failed and not flow.allow_failures:
        return "bad", _("failed")
    return ("idle", _("cancelled")) if flow.cancelled else ("good", _("finished"))


def _segments(flow: Batch) -> list[tuple[str, str, str]]:
    """Return the colour, start and width of each part of the progress bar."""
    segments, start = [], 0.0
    for tone, count in (("good", flow.succeeded), ("bad", flow.failed), ("idle", flow.skipped)):
        if count:
            segments.append((tone, f"{start:.2f}%", f"{max(0.5, 100 * count / flow.total):.2f}%"))
            start += 100 * count / flow.total
    return segments
