import json
from functools import partial
from typing import Any

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.decorators import method_decorator
from django.utils.translation import gettext_lazy as _
from django.views.decorators.debug import sensitive_post_parameters

from django_jobs.admin import consequences, formats, timeline
from django_jobs.admin.details import argument_sections
from django_jobs.admin.outcomes import retry_and_report
from django_jobs.admin.pages import PageAdmin, page_number, pager, posted, read_page
from django_jobs.api.ticket import Ticket
from django_jobs.core import envelope
from django_jobs.exceptions import UnreadableEnvelope
from django_jobs.features.workflows.steps import CHILD, EVENT, FLOW, SLEEP
from django_jobs.features.workflows.undoing import is_ending
from django_jobs.lifecycle import cancel_requests
from django_jobs.lifecycle.states import ENDED, State
from django_jobs.models import Batch, FailedJob, Job, JobRecord, Workflow, WorkflowStep
from django_jobs.operations import workflows

_PAGE, _STEPS, _EVENTS = 50, 100, 20
_SUSPENDED = {
    "sleeping": (_("Sleeping"), [SLEEP]),
    "event": (_("Waiting for an event"), [EVENT]),
    "child": (_("Waiting for a child"), [CHILD, FLOW]),
}
_IN_STATE = {
    "succeeded": (_("Succeeded"), [State.SUCCEEDED]),
    "failed": (_("Failed"), [State.FAILED]),
    "cancelled": (_("Cancelled or skipped"), [State.CANCELLED, State.SKIPPED]),
}
_FILTERS = {"": _("All"), "queued": _("Waiting to run"), "running": _("Running")} | {
    key: label for key, (label, _values) in (*_SUSPENDED.items(), *_IN_STATE.items())
}


def _filtered(state: str) -> QuerySet[JobRecord]:
    rows = workflows.all_workflows()
    if state in _SUSPENDED:
        return workflows.suspended(rows, _SUSPENDED[state][1])
    if state in _IN_STATE:
        return rows.filter(state__in=_IN_STATE[state][1])
    if state == "queued":
        return workflows.waiting_to_run(rows)
    return rows.filter(state=State.RUNNING) if state == "running" else rows


class WorkflowAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            *super().get_urls(),
            self.action("retry", "retry_failedjob", self.retry),
            self.action("cancel", "cancel_workflow", self.cancel),
            self.action("wake", "wake_workflow", self.end_sleep),
            self.action("send", "send_workflow_event", self.send),
            self.route("<str:object_id>/change/", self.detail_view, "change"),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        self.require_view(request)
        state = request.GET.get("state", "")
        state = state if state in _FILTERS else ""
        light = _filtered(state).only("name", "connection", "queue", "state", "finished_at")
        ordered = light.order_by("-workflow__created_at", "-id")
        found, links = read_page(request, _PAGE, lambda skip, limit: list(ordered[skip : skip + limit]))
        return self.render(
            request,
            "workflows",
            title=_("Workflows"),
            filters=[(label, f"?state={key}", key == state) for key, label in _FILTERS.items()],
            rows=timeline.summaries(found),
            pager=links,
        )

    def detail_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        self.require_view(request)
        if not (record := self._find(request, object_id)):
            return HttpResponseRedirect(self.link(request, Workflow, "changelist"))
        link = partial(self.link, request)
        [summary] = timeline.summaries([record])
        failed = FailedJob.objects.filter(job_id=record.id).only("envelope").first()
        parent = WorkflowStep.objects.filter(child_id=record.id).values_list("workflow_id", flat=True).first()
        count = WorkflowStep.objects.filter(workflow_id=record.id).count()
        last = max(1, -(-count // _STEPS))
        number = page_number(request, _STEPS, last * _STEPS)
        events = timeline.untaken_events(record.id, _EVENTS + 1)
        is_live, is_cancelling = record.state not in ENDED, bool(cancel_requests.among([record.id]))
        return self.render(
            request,
            "workflow",
            title=record.name,
            **summary,
            ending=timeline.ending(record),
            is_cancelling=is_cancelling,
            failed_url=failed and link(FailedJob, "changelist") and link(Job, "change", record.id),
            parent_url=parent and link(Workflow, "change", parent),
            batch_url=record.batch_id and link(Batch, "change", record.batch_id),
            sections=self._arguments(request, record.envelope or (failed.envelope if failed else record.copy)),
            steps=timeline.step_rows(record.id, (number - 1) * _STEPS, _STEPS, link),
            step_count=formats.number(count),
            pager=pager(request, number, has_more=number < last),
            last_page=last if number < last else None,
            events=events[:_EVENTS],
            has_more_events=len(events) > _EVENTS,
            can_retry=failed and self.may(request, "retry_failedjob"),
            can_cancel=is_live and not is_cancelling and self.may(request, "cancel_workflow"),
            can_wake=self.may(request, "wake_workflow"),
            can_send=is_live and self.may(request, "send_workflow_event"),
        )

    def _arguments(self, request: HttpRequest, body: str | None) -> list[Any]:
        try:
            return argument_sections(envelope.loads(body), self.admin_site, request) if body else []
        except UnreadableEnvelope:
            return [(_("Arguments"), [("", None, ())])]

    def _find(self, request: HttpRequest, workflow_id: str) -> JobRecord | None:
        record = workflows.all_workflows().filter(id=workflow_id).first() if workflow_id.isalnum() else None
        if record:
            self.require_view(request, record)
        else:
            messages.warning(request, _("No such workflow is left. It may have been pruned."))
        return record

    def retry(self, request: HttpRequest) -> None:
        if record := self._find(request, posted(request, "workflow")):
            retry_and_report(request, FailedJob.objects.filter(job_id=record.id), str(record))

    def cancel(self, request: HttpRequest) -> HttpResponse | None:
        if not (record := self._find(request, posted(request, "workflow"))):
            return None
        if "ask" in request.POST and record.state not in ENDED:
            lines = [_("The workflow %s ends, and cannot be resumed.") % record, *consequences.of_cancelling(record.id)]
            return self.confirm(request, _("Cancel a workflow"), lines, _("Cancel and undo"))
        ticket = Ticket(record.id)
        if not ticket.cancel():
            messages.warning(request, _("The workflow has ended already, so nothing was changed."))
        elif ticket.status != "cancelled":
            text = _("Asked the running workflow %s to stop. Its present step is not interrupted.")
            self.report(request, text % record.id)
        elif is_ending(record.id):
            text = _("Cancelled the workflow %s. Its children are yet to stop, or its steps to be undone.")
            self.report(request, text % record.id, [(record.connection, record.queue)])
        else:
            self.report(request, _("Cancelled the workflow %s.") % record.id)
        return None

    def end_sleep(self, request: HttpRequest) -> None:
        if not (record := self._find(request, posted(request, "workflow"))):
            return
        if workflows.end_sleep(record, posted(request, "step")):
            self.report(
                request,
                _("Ended the sleep, and queued the workflow %s.") % record.id,
                [(record.connection, record.queue)],
            )
        else:
            messages.warning(request, _("The workflow is no longer in that sleep, so nothing was changed."))

    @method_decorator(sensitive_post_parameters("value"))
    def send(self, request: HttpRequest) -> None:
        if not (record := self._find(request, posted(request, "workflow"))):
            return
        name, text = request.POST.get("event", ""), request.POST.get("value", "").strip()
        try:
            value = json.loads(text) if text else None
        except (ValueError, RecursionError):
            hint = _('Nothing was sent. The value must be JSON, such as "text" in quotes, 12, true or {"by": "Ann"}.')
            messages.error(request, hint)
            return
        awaited = workflows.awaited_steps([record]).get(record.id)
        Ticket(record.id).send(name, value)
        text = _("Sent the event “%(name)s” to the workflow %(id)s.") % {"name": name, "id": record.id}
        if not (awaited and awaited.kind == EVENT and awaited.name == name):
            text += f" {_('It was not waiting for that event, which is kept until it does.')}"
        self.report(request, text, [(record.connection, record.queue)])
