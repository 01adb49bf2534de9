from typing import Any, NamedTuple

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _

from django_jobs.admin import formats
from django_jobs.admin.pages import COUNT_CAP, PageAdmin, page_number, pager, posted
from django_jobs.admin.reasons import reasons
from django_jobs.drivers import get_driver
from django_jobs.drivers.base import Driver
from django_jobs.exceptions import StoreUnavailable
from django_jobs.models import Batch, Hold, Workflow
from django_jobs.operations import waiting
from django_jobs.operations.queues import outbox_of, queued_connection
from django_jobs.operations.status import LOW_CAP, ConnectionStatus, QueueStatus, read_status

_PAGE = 50
_IN_NO_QUEUE = {
    "limited": (_("Blocked by a limit"), waiting.blocked_by_limits),
    "turn": (_("Waiting for their turn"), waiting.pending_in_flows),
}


class Tab(NamedTuple):
    """The jobs of one queue that are in one state, such as ready or delayed."""

    connection: ConnectionStatus
    queue: QueueStatus
    state: str
    label: Any
    jobs: int | None

    @property
    def query(self) -> dict[str, str]:
        return {"connection": self.connection.name, "queue": self.queue.name, "state": self.state}


class QueuedJobAdmin(PageAdmin):
    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        return [
            *super().get_urls(),
            self.action("run", "run_queuedjob", self.run_now),
            self.action("cancel", "cancel_queuedjob", self.cancel),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        self.require_view(request)
        tabs, state = _tabs(), request.GET.get("state", "")
        tab = None if state in _IN_NO_QUEUE else _choose(tabs, request)
        number = page_number(request, _PAGE)
        skip = (number - 1) * _PAGE
        notes: list[tuple[str, str]] = []
        if tab:
            jobs, notes = _read(tab, skip)
        else:
            jobs = _IN_NO_QUEUE[state][1](skip, _PAGE + 1) if state in _IN_NO_QUEUE else []
        has_more = len(jobs) > _PAGE
        if has_more and skip + _PAGE >= COUNT_CAP:
            has_more, notes = False, [("idle", _("Only the first %s are listed.") % formats.number(COUNT_CAP))]
        queues = {(each.connection.name, each.queue.name): each.queue for each in tabs}
        return self.render(
            request,
            "waiting",
            title=_("Waiting jobs"),
            tab=tab,
            queues=[_queue_choice(place, tabs, tab) for place in queues],
            elsewhere=[(label, f"?state={key}", key == state) for key, (label, _read) in _IN_NO_QUEUE.items()],
            workflows_url=self.link(request, Workflow, "changelist"),
            states=[
                (each.label, formats.number(each.jobs, each.queue.cap), f"?{urlencode(each.query)}", each is tab)
                for each in tabs
                if tab and each.queue is tab.queue
            ],
            notes=notes,
            rows=[self._row(request, job, tab, queues.get((job.connection, job.queue))) for job in jobs[:_PAGE]],
            pager=pager(request, number, has_more=has_more),
            can_run=self.may(request, "run_queuedjob"),
            can_cancel=self.may(request, "cancel_queuedjob"),
        )

    def _row(
        self, request: HttpRequest, job: waiting.WaitingJob, tab: Tab | None, queue: QueueStatus | None
    ) -> dict[str, Any]:
        state = tab.state if tab else ""
        if job.limit:
            url = self.link(request, Hold, "changelist", q=job.limit.key)
        else:
            url = self.link(request, Batch, "change", job.flow.root_id) if job.flow else ""
        is_due = not (job.due_in or state == "delayed")
        return {
            "job": job,
            "name": formats.split_name(job.name),
            "reasons": reasons(job, queue, is_delayed=state == "delayed", is_in_outbox=state.startswith("outbox")),
            "url": url,
            "due": formats.when(formats.from_timestamp(job.due_at)) if is_due else None,
            "is_runnable": job.handle and not is_due and not job.has_ended,
            "is_cancellable": job.handle or not tab,
        }

    def run_now(self, request: HttpRequest) -> None:
        if waiting.run_now(*_message(request)):
            self.report(request, _("The job %s is now ready to run.") % posted(request, "job"))
        else:
            _report_gone(request)

    def cancel(self, request: HttpRequest) -> None:
        job_id = posted(request, "job")
        if waiting.cancel(*_message(request)) if request.POST.get("handle") else waiting.cancel_unsent(job_id):
            self.report(request, _("Cancelled the job %s.") % job_id)
        else:
            _report_gone(request)


def _tabs() -> list[Tab]:
    statuses = read_status(at_a_glance=True)
    for name, store in waiting.removed_connections().items():
        counts = store.stats_many(store.queues(), LOW_CAP)
        statuses.append(ConnectionStatus(name, queues=[QueueStatus(queue, *counts[queue]) for queue in counts]))
        for queue in statuses[-1].queues:
            queue.cap = LOW_CAP
    tabs = []
    for connection in statuses:
        for queue in connection.queues:
            tabs.append(Tab(connection, queue, "ready", _("Ready"), queue.ready))
            tabs.append(Tab(connection, queue, "delayed", _("Delayed"), queue.delayed))
            if queue.outbox:
                in_outbox = _store(connection.name, "outbox").stats_up_to(queue.name, queue.cap or queue.outbox)[0]
                tabs.append(Tab(connection, queue, "outbox", _("Outbox"), in_outbox.ready))
                if in_outbox.delayed:
                    tabs.append(Tab(connection, queue, "outbox-delayed", _("Outbox, delayed"), in_outbox.delayed))
    return tabs


def _choose(tabs: list[Tab], request: HttpRequest) -> Tab | None:
    """Return the tab that the URL asks for. If several match, prefer the first that has jobs."""
    wanted = {key: value for key in ("connection", "queue", "state") if (value := request.GET.get(key))}
    place = {key: value for key, value in wanted.items() if key != "state"}
    for conditions in (wanted, place):
        if matching := [tab for tab in tabs if conditions.items() <= tab.query.items()]:
            return next((tab for tab in matching if tab.jobs), matching[0])
    return None


def _queue_choice(place: tuple[str, str], tabs: list[Tab], chosen: Tab | None) -> dict[str, Any]:
    own = [tab for tab in tabs if (tab.connection.name, tab.queue.name) == place]
    total, cap = sum(tab.jobs or 0 for tab in own), own[0].queue.cap
    return {
        "connection": place[0],
        "name": place[1],
        "count": formats.number(total, cap) if own[0].connection.up else _("down"),
        "url": f"?{urlencode({'connection': place[0], 'queue': place[1]})}",
        "is_current": chosen is not None and chosen.queue is own[0].queue,
    }


def _read(tab: Tab, skip: int) -> tuple[list[waiting.WaitingJob], list[tuple[str, str]]]:
    """Return one page of jobs, and any notices to show above them."""
    down = _("The connection “%(name)s” is down. %(error)s")
    if not (tab.connection.up or tab.state.startswith("outbox")):
        return [], [("bad", down % {"name": tab.connection.name, "error": tab.connection.error})]
    store = _store(tab.connection.name, tab.state)
    try:
        jobs = waiting.in_store(store, tab.queue.name, delayed="delayed" in tab.state, skip=skip, limit=_PAGE + 1)
    except StoreUnavailable as error:
        return [], [("bad", down % {"name": tab.connection.name, "error": error})]
    if store.abilities.shows_messages and type(store).waiting is not Driver.waiting:
        return jobs, []
    text = _("This broker counts its waiting jobs, but cannot list them all, nor run or cancel one.")
    return jobs, [("idle", str(text))]


def _store(connection: str, state: str) -> Driver:
    if removed := waiting.removed_connections().get(connection):
        return removed
    outbox = outbox_of(queued_connection(connection))
    return outbox if outbox and state.startswith("outbox") else get_driver(connection)


def _message(request: HttpRequest) -> tuple[Driver, str, str, str]:
    store = _store(posted(request, "connection"), posted(request, "state"))
    return store, posted(request, "queue"), posted(request, "handle"), posted(request, "job")


def _report_gone(request: HttpRequest) -> None:
    messages.warning(request, _("That job no longer waits there, so nothing was changed. It may have started."))
