from typing import Any

from django.contrib import messages
from django.db.models import BooleanField, ExpressionWrapper, Q
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _

from django_jobs.admin import formats
from django_jobs.admin.health import Finding
from django_jobs.admin.pages import PageAdmin, page_number, pager, posted
from django_jobs.conf import get_settings
from django_jobs.db.access import translate_errors
from django_jobs.models import Worker
from django_jobs.worker.controls import read_orders, request_restart

_PAGE = 50
_JOBS_SHOWN = 8


class WorkerAdmin(PageAdmin):
    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        return [
            *super().get_urls(),
            self.action("restart", "restart_worker", self.restart),
            self.action("restart_all", "restart_worker", self.restart_all),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        self.require_view(request)
        number, orders = page_number(request, _PAGE), read_orders()
        with translate_errors() as dialect:
            now = dialect.read_clock()
            ordered = Worker.objects.order_by(ExpressionWrapper(Q(alive_until__lte=now), BooleanField()), "host", "pid")
            workers = list(ordered[(number - 1) * _PAGE : number * _PAGE + 1])
        return self.render(
            request,
            "workers",
            title=_("Workers"),
            rows=[
                _row(worker, now, worker.id in orders.restarting or orders.restart > worker.started_at)
                for worker in workers[:_PAGE]
            ],
            pager=pager(request, number, has_more=len(workers) > _PAGE),
            can_restart=self.may(request, "restart_worker"),
        )

    def restart(self, request: HttpRequest) -> None:
        if worker := Worker.objects.filter(id=posted(request, "worker")).first():
            request_restart(worker.id)
            self.report(request, _("%s will restart once its running jobs have finished.") % worker)
        else:
            messages.warning(request, _("That worker has stopped or restarted already."))

    def restart_all(self, request: HttpRequest) -> None:
        request_restart()
        self.report(request, str(_("Every worker will restart once its running jobs have finished.")))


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
