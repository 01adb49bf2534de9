from typing import Any

from django.contrib import messages
from django.db.models import BooleanField, ExpressionWrapper, Q
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from django_jobs.admin import formats
from django_jobs.admin.health import Finding
from django_jobs.admin.pages import PageAdmin, posted, read_page
from django_jobs.conf import get_settings
from django_jobs.db.access import translate_errors
from django_jobs.models import Worker
from django_jobs.worker.controls import Orders, live_workers, read_orders, request_restart

_PAGE = 50
_JOBS_SHOWN = 8


class WorkerAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            *super().get_urls(),
            self.action("restart", "restart_worker", self.restart),
            self.action("restart_all", "restart_worker", self.restart_all),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        self.require_view(request)
        orders = read_orders()
        with translate_errors() as dialect:
            now = dialect.read_clock()
            ordered = Worker.objects.order_by(ExpressionWrapper(Q(alive_until__lte=now), BooleanField()), "host", "pid")
            workers, pager = read_page(request, _PAGE, lambda skip, limit: list(ordered[skip : skip + limit]))
        return self.render(
            request,
            "workers",
            title=_("Workers"),
            rows=[_row(worker, now, _is_restarting(worker, orders)) for worker in workers],
            pager=pager,
            can_restart=self.may(request, "restart_worker"),
        )

    def restart(self, request: HttpRequest) -> None:
        worker_id = posted(request, "worker")
        worker = next((each for each in live_workers() if each.id == worker_id), None)
        if worker is None:
            messages.warning(request, _("That worker has stopped, restarted or been lost, so nothing was changed."))
        elif _is_restarting(worker, read_orders()) or worker.details.get("stopping"):
            messages.warning(request, _("%s is restarting or stopping already, so nothing was changed.") % worker)
        else:
            request_restart(worker.id)
            self.report(request, _("%s will restart once its running jobs have finished.") % worker)

    def restart_all(self, request: HttpRequest) -> HttpResponse | None:
        count = sum(not worker.details.get("stopping") for worker in live_workers())
        if not count:
            messages.warning(
                request, _("No worker is running, so none will restart. Start one with manage.py queue_work.")
            )
            return None
        text = ngettext(
            "%d worker will restart once its running jobs have finished.",
            "%d workers will restart once their running jobs have finished.",
            count,
        )
        if "ask" in request.POST:
            lines = [text % count, _("A worker takes no new job until it has restarted.")]
            return self.confirm(request, _("Restart all workers"), lines, _("Restart all"), destroys=False)
        request_restart()
        self.report(request, text % count)
        return None


def _is_restarting(worker: Worker, orders: Orders) -> bool:
    return worker.id in orders.restarting or orders.restart > worker.started_at


def _row(worker: Worker, now: int, is_restarting: bool) -> dict[str, Any]:
    details, is_alive = worker.details, worker.alive_until > now
    running = sorted(details.get("running", ()), key=lambda job: job["started_at"]) if is_alive else []
    reported_at = worker.alive_until - get_settings().lease * 1000  # A job may have ended since.
    if not is_alive:
        state = Finding("bad", str(_("Lost")))
    elif is_restarting or details.get("stopping"):
        state = Finding("warn", str(_("Restarting") if is_restarting else _("Stopping")))
    else:
        state = Finding("good", str(_("Working"))) if running else Finding("idle", str(_("Idle")))
    return {
        "worker": worker,
        "state": state,
        "is_alive": is_alive,
        "slots": details.get("processes", 1) * details.get("threads", 1),
        "memory": _("%s MiB") % formats.number(round(details["memory"])) if details.get("memory") else formats.NOTHING,
        "uptime": formats.duration(round((now - worker.started_at) / 1000)) if is_alive else formats.NOTHING,
        "lost": None if is_alive else formats.when(formats.from_timestamp(worker.alive_until)),
        "running": [
            job
            | {
                "name": formats.split_name(job["name"]),
                "for": formats.duration((reported_at - job["started_at"]) / 1000),
            }
            for job in running[:_JOBS_SHOWN]
        ],
        "more": max(0, len(running) - _JOBS_SHOWN),
    }
