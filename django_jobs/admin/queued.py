from typing import Any, NamedTuple

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _

from django_jobs.admin import consequences, formats
from django_jobs.admin.pages import PageAdmin, posted, read_page
from django_jobs.conf import get_settings
from django_jobs.drivers import get_driver
from django_jobs.drivers.base import Driver
from django_jobs.exceptions import StoreUnavailable
from django_jobs.features.limits.holds import is_key
from django_jobs.lifecycle.states import ENDED
from django_jobs.models import Batch, Hold, JobRecord, Workflow
from django_jobs.operations import waiting
from django_jobs.operations.arguments import summaries, summary
from django_jobs.operations.fairness import LargeKey, largest_keys
from django_jobs.operations.queues import outbox_of, queued_connection
from django_jobs.operations.reasons import reasons, why_dropped
from django_jobs.operations.status import LOW_CAP, ConnectionStatus, QueueStatus, read_status

_PAGE = 50
_IN_NO_QUEUE = {
    "limited": _("Blocked by a limit"),
    "turn": _("Waiting for their turn"),
    "gathered": _("Gathered for a bulk job"),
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
    def get_urls(self) -> list[URLPattern]:
        return [
            *super().get_urls(),
            self.action("run", "run_queuedjob", self.run_now),
            self.action("cancel", "cancel_queuedjob", self.cancel),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        self.require_view(request)
        tabs, state = _tabs(request), request.GET.get("state", "")
        tab = None if state in _IN_NO_QUEUE else _choose(tabs, request)
        key = request.GET.get("key", "") if state == "limited" and is_key(request.GET.get("key")) else ""
        notes: list[tuple[str, Any]] = [("idle", _("These are the jobs that wait for one key."))] if key else []

        def read(skip: int, limit: int) -> list[waiting.WaitingJob]:
            if tab:
                jobs, notes[:] = _read(tab, skip, limit)
                return jobs
            if state == "limited":
                return waiting.blocked_by_limits(skip, limit, key)
            if state == "gathered":
                return waiting.gathered_items(skip, limit)
            return waiting.pending_in_flows(skip, limit) if state == "turn" else []

        jobs, pager = read_page(request, _PAGE, read)
        # An action comes back to this tab. An address that names no tab leads to whichever has jobs by then.
        query = request.GET.dict() | (tab.query if tab else {}) | {"p": str(pager["number"])}
        queues = {(each.connection.name, each.queue.name): each.queue for each in tabs}
        counts = {
            "limited": sum(queue.held for queue in queues.values()),
            "gathered": sum(queue.gathered for queue in queues.values()),
        }
        unsent = {} if tab else summaries(JobRecord.objects.filter(id__in=[job.id for job in jobs]))
        return self.render(
            request,
            "waiting",
            title=_("Waiting jobs"),
            tab=tab,
            here=f"{request.path}?{urlencode(query)}",
            queues=[_queue_choice(place, tabs, tab) for place in queues],
            elsewhere=[
                (
                    label,
                    formats.number(counts[each], LOW_CAP) if each in counts else "",
                    f"?state={each}",
                    each == state,
                )
                for each, label in _IN_NO_QUEUE.items()
            ],
            workflows_url=self.link(request, Workflow, "changelist"),
            states=[
                (each.label, formats.number(each.jobs, each.queue.cap), f"?{urlencode(each.query)}", each is tab)
                for each in tabs
                if tab and each.queue is tab.queue
            ],
            notes=notes,
            largest_keys=_largest_keys(tab) if tab and tab.state == "ready" and jobs and pager["number"] == 1 else [],
            rows=[
                self._row(request, job, tab, queues.get((job.connection, job.queue)))
                | {"summary": unsent.get(job.id) or summary(job.stored)}
                for job in jobs
            ],
            pager=pager,
        )

    def _row(
        self, request: HttpRequest, job: waiting.WaitingJob, tab: Tab | None, queue: QueueStatus | None
    ) -> dict[str, Any]:
        state = tab.state if tab else ""
        is_due = not (job.due_in or state == "delayed")
        return {
            **self.controls(request, job, state),
            "name": formats.split_name(job.name),
            "reasons": reasons(job, queue, is_delayed=state == "delayed", is_in_outbox=state.startswith("outbox")),
            "due": formats.when(formats.from_timestamp(job.due_at)) if is_due else None,
        }

    def controls(self, request: HttpRequest, job: waiting.WaitingJob, state: str) -> dict[str, Any]:
        """Return a job's buttons, and the address of what it waits for. `state` is "" if it is in no queue."""
        if hold := job.limit or job.rate:
            url = self.link(request, Hold, "changelist", q=hold.key)
        else:
            url = self.link(request, Batch, "change", job.flow.root_id) if job.flow else ""
        is_delayed = job.handle and (job.due_in or state == "delayed") and not job.rate
        can_be_taken = job.handle or not (state or job.step)  # A workflow is cancelled on its own page.
        return {
            "job": job,
            "state": state,
            "url": url,
            "is_runnable": is_delayed and not job.dropped and self.may(request, "run_queuedjob"),
            "is_cancellable": can_be_taken and not job.dropped and self.may(request, "cancel_queuedjob"),
        }

    def run_now(self, request: HttpRequest) -> None:
        if not (job := waiting.run_now(*_message(request))):
            _report_gone(request)
        elif job.dropped:
            messages.warning(request, f"{_('Nothing was changed.')} {why_dropped(job)}")
        elif job.rate:
            messages.warning(request, _("Nothing was changed. The job must wait for its rate limit."))
        elif job.connection not in get_settings().connections:
            text = _("The job %(id)s is now due, but cannot run: its connection “%(name)s” is not in the JOBS setting.")
            messages.warning(request, text % {"id": job.id, "name": job.connection})
        else:
            limit = f" {_('Its limit may still block it.')}" if "gates" in job.features else ""
            self.report(request, _("The job %s is now due.") % job.id + limit, [(job.connection, job.queue)])

    def cancel(self, request: HttpRequest) -> HttpResponse | None:
        job_id = posted(request, "job")
        if "ask" in request.POST:
            lines = [
                _("The job %s will not run, and cannot be brought back.") % job_id,
                *consequences.of_cancelling(job_id),
            ]
            return self.confirm(request, _("Cancel a job"), lines, _("Cancel for good"))
        had_ended = JobRecord.objects.filter(id=job_id, state__in=ENDED).exists()
        affected = list(consequences.of_cancelling(job_id))
        if not (waiting.cancel(*_message(request)) if request.POST.get("handle") else waiting.cancel_unsent(job_id)):
            _report_gone(request)
        elif had_ended:
            messages.warning(request, _("The job %s had ended already.") % job_id)
        else:
            self.report(request, " ".join([_("Cancelled the job %s.") % job_id, *affected]))
        return None


def _tabs(request: HttpRequest) -> list[Tab]:
    statuses = read_status(at_a_glance=True)
    for status in statuses:  # The chosen queue stays listed after its last job has gone.
        chosen = request.GET.get("queue") if status.up and status.name == request.GET.get("connection") else None
        if chosen and chosen.isprintable() and all(queue.name != chosen for queue in status.queues):
            status.queues.append(QueueStatus(chosen[:80], 0, 0, 0))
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


def _read(tab: Tab, skip: int, limit: int) -> tuple[list[waiting.WaitingJob], list[tuple[str, str]]]:
    """Return one page of jobs, and any notices to show above them."""
    down = _("The connection “%(name)s” is down. %(error)s")
    if not (tab.connection.up or tab.state.startswith("outbox")):
        return [], [("bad", down % {"name": tab.connection.name, "error": tab.connection.error})]
    if not (tab.queue.is_in_use or tab.queue.ready is None):
        return [], []
    store = _store(tab.connection.name, tab.state)
    try:
        jobs = waiting.in_store(store, tab.queue.name, delayed="delayed" in tab.state, skip=skip, limit=limit)
    except StoreUnavailable as error:
        return [], [("bad", down % {"name": tab.connection.name, "error": error})]
    if store.abilities.shows_messages and type(store).waiting is not Driver.waiting:
        return jobs, []
    text = _("This broker counts its waiting jobs, but cannot list them all, nor run or cancel one.")
    return jobs, [("idle", str(text))]


def _largest_keys(tab: Tab) -> list[tuple[LargeKey, str]]:
    try:
        keys = largest_keys(_store(tab.connection.name, tab.state), tab.queue.name)
    except StoreUnavailable:
        return []
    return [(key, formats.number(key.ready)) for key in keys]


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
