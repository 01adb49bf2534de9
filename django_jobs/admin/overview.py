from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils import timezone
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _

from django_jobs import parsing
from django_jobs.admin import formats, health
from django_jobs.admin.charts import charts_of
from django_jobs.admin.lists import capped_count
from django_jobs.admin.pages import COUNT_CAP, PageAdmin, posted
from django_jobs.conf import get_settings, read
from django_jobs.core.envelope import UNSTORABLE
from django_jobs.features.schedules.overview import overdue_schedules
from django_jobs.metrics.queries import JobSummary, by_job, rates, series
from django_jobs.models import FailedJob, QueuedJob, Worker
from django_jobs.operations.queues import queued_connection
from django_jobs.operations.serving import recently_served
from django_jobs.operations.status import LOW_CAP, ConnectionStatus, QueueStatus, read_status
from django_jobs.operations.waiting import removed_connections
from django_jobs.worker.controls import live_workers, pause, resume

_SPANS = {"hour": _("Hour"), "day": _("Day"), "week": _("Week")}
_MOST_JOB_TYPES = 100


class OverviewAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            *super().get_urls(),
            self.action("pause", "pause_queue", self.pause),
            self.action("resume", "resume_queue", self.resume),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        self.require_view(request)
        span = request.GET.get("span", "") if request.GET.get("span") in _SPANS else "hour"
        only = {key: UNSTORABLE.sub("", request.GET[key]) for key in ("connection", "queue") if request.GET.get(key)}
        statuses, workers = read_status(at_a_glance=True, also=recently_served()), len(live_workers())
        queue_rates, summaries = rates(), by_job(span)
        recent_failures = capped_count(FailedJob.objects.filter(failed_at__gte=timezone.now() - timedelta(hours=1)))
        queues = [(connection, queue) for connection in statuses for queue in connection.queues]
        found = self._removed() + health.findings(
            statuses, recent_failures, has_workers=workers > 0, overdue=overdue_schedules()
        )
        found = [finding for finding in found if finding.tone in ("bad", "warn")] or found
        return self.render(
            request,
            "overview",
            title=_("Overview"),
            findings=[(finding, self._leads_to(request, finding)) for finding in found],
            tiles=self._tiles(request, statuses, sum(queue_rates.values()), recent_failures, workers),
            queues=[
                self._row(request, *each, queue_rates.get((each[0].name, each[1].name), 0), span) for each in queues
            ],
            has_blocked=any(queue.held for connection in statuses for queue in connection.queues),
            has_gathered=any(queue.gathered for _connection, queue in queues),
            has_suspended=any(queue.suspended for _connection, queue in queues),
            has_outbox=any(queue.outbox for _connection, queue in queues),
            is_capped=any(queue.cap for _connection, queue in queues),
            can_pause=self.may(request, "pause_queue"),
            can_resume=self.may(request, "resume_queue"),
            spans=[(label, f"?{urlencode(only | {'span': key})}", key == span) for key, label in _SPANS.items()],
            has_metrics=get_settings().metrics,
            span=span,
            only=only,
            charts=charts_of(series(span, **only), span),
            job_types=[self._job_type(request, each, summaries[0].runs) for each in summaries[:_MOST_JOB_TYPES]],
            has_expired=any(each.expired for each in summaries),
            more_job_types=max(0, len(summaries) - _MOST_JOB_TYPES),
        )

    def _removed(self) -> list[health.Finding]:
        text = _("Jobs wait for the connection “%s”, which is not in the JOBS setting.")
        return [
            health.Finding("bad", text % name, health.WAITING, {"connection": name}) for name in removed_connections()
        ]

    def _leads_to(self, request: HttpRequest, finding: health.Finding) -> str:
        return self.link(request, finding.page[0], finding.page[1], **finding.query) if finding.page else ""

    def _tiles(
        self, request: HttpRequest, statuses: list[ConnectionStatus], rate: float, failed: int, live: int
    ) -> list[Any]:
        queues = [queue for connection in statuses for queue in connection.queues]
        waits = [queue.oldest_wait for queue in queues if queue.oldest_wait is not None]
        is_down, unknown = not all(connection.up for connection in statuses), str(_("unknown"))
        hides_wait = is_down or any(queue.ready and queue.oldest_wait is None for queue in queues)

        def total(column: str) -> str:
            if is_down:
                return unknown
            counts = [(getattr(queue, column), queue.cap) for queue in queues]
            known = sum(min(count or 0, cap or count or 0) for count, cap in counts)
            return formats.number(known) + "+" * any(0 < cap < (count or 0) for count, cap in counts)

        waiting, workers = self.link(request, QueuedJob, "changelist"), self.link(request, Worker, "changelist")
        return [
            (_("Jobs, last minute"), _in_a_minute(rate), ""),
            (_("Ready"), total("ready"), waiting),
            (_("Running"), total("running"), workers),
            (_("Oldest wait"), unknown if hides_wait else formats.duration(max(waits, default=None)), waiting),
            (_("Failed, last hour"), formats.number(failed, COUNT_CAP), self.link(request, FailedJob, "groups")),
            (_("Workers"), formats.number(live), workers),
        ]

    def _row(
        self, request: HttpRequest, connection: ConnectionStatus, queue: QueueStatus, rate: float, span: str
    ) -> dict[str, Any]:
        place = {"connection": connection.name, "queue": queue.name}
        counts = {name: getattr(queue, name) for name in ("ready", "delayed", "running", "outbox")}
        return {
            **place,
            **{name: formats.number(count, queue.cap) for name, count in counts.items()},
            "held": formats.number(queue.held, LOW_CAP),
            "gathered": formats.number(queue.gathered, LOW_CAP),
            "suspended": formats.number(queue.suspended, LOW_CAP),
            "url": self.link(request, QueuedJob, "changelist", **place),
            "charts_url": f"?{urlencode(place | {'span': span})}#history",
            "state": health.state_of(connection, queue),
            "paused": queue.paused,
            "workers": queue.workers,
            "wait": formats.duration(queue.oldest_wait),
            "rate": _in_a_minute(rate),
            "clears_in": health.time_to_clear(queue, rate),
        }

    def _job_type(self, request: HttpRequest, summary: JobSummary, most_runs: int) -> dict[str, Any]:
        return {
            "name": formats.split_name(summary.name),
            "runs": formats.number(summary.runs),
            "share": f"{100 * summary.runs / (most_runs or 1):.1f}%",
            "failed": formats.number(summary.failed),
            "failures_url": summary.failed and self.link(request, FailedJob, "changelist", name=summary.name),
            "expired": formats.number(summary.expired),
            "failure_rate": formats.percent(summary.failure_rate),
            "tone": "bad" if summary.failure_rate >= 0.1 else "warn" if summary.failure_rate >= 0.01 else "",
            "median": formats.duration(summary.median),
            "p95": formats.duration(summary.p95),
        }

    def pause(self, request: HttpRequest) -> None:
        connection, queue = _place(request)
        if pause(connection, queue):
            self.report(request, _("Paused “%s”. Jobs that are running will finish.") % queue)
        else:
            messages.warning(request, _("“%s” was paused already.") % queue)

    def resume(self, request: HttpRequest) -> None:
        connection, queue = _place(request)
        if resume(connection, queue):
            self.report(request, _("Resumed “%s”.") % queue, [(connection, queue)])
        else:
            messages.warning(request, _("“%s” was not paused.") % queue)


def _in_a_minute(rate: float) -> str:
    return formats.number(round(rate * 60)) if get_settings().metrics else str(_("unknown"))


def _place(request: HttpRequest) -> tuple[str, str]:
    connection = queued_connection(posted(request, "connection"))
    return connection, read("The queue", posted(request, "queue"), parsing.queue_name)
