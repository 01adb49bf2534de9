"""Reports the parts of a project's Celery set-up that workers cannot honour."""

import weakref
from collections.abc import Iterator
from typing import Any

from celery import signals
from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning

from django_jobs.conf import get_settings
from django_jobs.contrib.celery import beat
from django_jobs.contrib.celery.project import URL, destination, get_app, is_bridged
from django_jobs.exceptions import JobsError

_IGNORED_SETTINGS = {
    "worker_concurrency": "Use queue_work --processes.",
    "worker_max_tasks_per_child": "Use queue_work --memory, which replaces a process that has grown.",
    "worker_max_memory_per_child": "Use queue_work --memory.",
    "worker_send_task_events": "There are no events. Use the dashboard in the admin.",
}
_AT_START = "Connect it to worker_process_init, or to a signal in django_jobs.signals."
_UNSENT_SIGNALS = {
    **dict.fromkeys(["celeryd_init", "celeryd_after_setup", "worker_init", "worker_ready"], _AT_START),
    **dict.fromkeys(["worker_before_create_process", "heartbeat_sent"], "See django_jobs.signals."),
    **dict.fromkeys(["worker_shutting_down", "worker_shutdown"], "Connect it to worker_process_shutdown."),
    **dict.fromkeys(["setup_logging", "after_setup_logger", "after_setup_task_logger"], "Workers use LOGGING."),
    **dict.fromkeys(["task_unknown", "task_rejected"], "Such a task becomes a failed job."),
}
_TASK_CLASSES = {"Request": "celery.worker.request:Request", "Strategy": "celery.worker.strategy:default"}


def check_celery(**kwargs: object) -> list[CheckMessage]:
    app = get_app()
    if not is_bridged(app):
        return list(_check_other_broker(app))
    return [
        *(Error(text, hint=hint, id="django_jobs.E071") for text, hint in _unworkable(app)),
        *(Warning(text, hint=hint, id="django_jobs.W072") for text, hint in _ignored(app)),
        *(Warning(text, hint=hint, id="django_jobs.W073") for text, hint in _needs_beat(app)),
    ]


def _check_other_broker(app: Any) -> Iterator[CheckMessage]:
    if not app.conf.broker_url and str(getattr(settings, "CELERY_BROKER_URL", "")).startswith(URL):
        yield Error(
            f"CELERY_BROKER_URL is {URL}, but no Celery app that reads this setting exists when Django starts.",
            hint="Import the app in the project's __init__.py, as in `from .celery import app`. It must call "
            "app.config_from_object('django.conf:settings', namespace='CELERY').",
            id="django_jobs.E070",
        )
    elif not app.conf.task_always_eager:
        yield Warning(
            f"Celery's broker is not {URL}, so queue_work will not run its tasks.",
            hint=f"Set CELERY_BROKER_URL = {URL!r}. An environment variable of that name overrides the setting.",
            id="django_jobs.W070",
        )


def _needs_beat(app: Any) -> Iterator[tuple[str, str]]:
    if beat.has_other_scheduler(app):
        yield (
            "Workers send no periodic task, because the project has django_celery_beat or another beat_scheduler.",
            "Keep `celery beat` running, and add 'django_jobs.W073' to SILENCED_SYSTEM_CHECKS.",
        )
    for name in beat.left_to_beat:
        yield (
            f"Workers cannot compute the times of the beat_schedule entry {name!r}.",
            "Keep `celery beat` running, which sends only such entries. "
            "Or use a crontab(), or an interval of a second or more.",
        )


def _unworkable(app: Any) -> Iterator[tuple[str, str]]:
    conf = app.conf
    try:
        get_settings().connection(destination(conf.broker_write_url, "celery").get("connection"))
    except JobsError as error:
        yield f"Celery's broker is {conf.broker_write_url}. {error}", f"Use {URL} for the default connection."
    if str(app.backend_cls or conf.result_backend).startswith("rpc"):
        yield "The result backend rpc:// needs a broker.", f"Set CELERY_RESULT_BACKEND = {URL!r}."
    if conf.task_protocol != 2:
        yield "Workers read only Celery's task_protocol 2.", "Remove that setting."
    if conf.task_send_sent_event:
        yield f"task_send_sent_event is on, but {URL} carries no events.", "Remove that setting."


def _ignored(app: Any) -> Iterator[tuple[str, str]]:
    for name, hint in _IGNORED_SETTINGS.items():
        if app.conf.get(name):
            yield f"Celery's setting {name} has no effect on queue_work.", hint
    for name, hint in _UNSENT_SIGNALS.items():
        for _, reference in getattr(signals, name).receivers:
            receiver = reference() if isinstance(reference, weakref.ref) else reference
            module = getattr(receiver, "__module__", "")
            if receiver and module.partition(".")[0] not in ("celery", "django_jobs"):
                path = f"{module}.{getattr(receiver, '__qualname__', type(receiver).__name__)}"
                yield f"queue_work does not send Celery's signal {name}, so it never calls {path}.", hint
    for step in sorted(map(str, {*app.steps["worker"], *app.steps["consumer"]})):
        yield f"queue_work does not run the Celery bootstep {step}.", "Run a custom consumer in a process of its own."
    for name, task in app.tasks.items():
        for attribute, default in _TASK_CLASSES.items():
            if getattr(task, attribute) != default:
                yield f"queue_work does not use the {attribute} class of the task {name}.", "Use the task's own hooks."
