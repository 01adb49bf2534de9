"""Declares a schedule for each entry of beat_schedule, and keeps `celery beat` from sending those entries too."""

from typing import Any

from celery import schedules, signals
from celery.app import backends
from celery.beat import ScheduleEntry, Scheduler
from django.apps import apps

from django_jobs import Skip, current_job, job, schedule
from django_jobs.contrib.celery.project import destination, get_app

_CLEANUP = "celery.backend_cleanup"
_DEFAULT_SCHEDULER = "celery.beat:PersistentScheduler"

run_by_workers: dict[str, Any] = {}  # The entries, by name.
left_to_beat: list[str] = []  # The names of the entries whose timing only Celery can compute.


def has_other_scheduler(app: Any) -> bool:
    """Another scheduler copies beat_schedule to its own store, where someone may have disabled or changed an entry."""
    return apps.is_installed("django_celery_beat") or app.conf.beat_scheduler.replace(".P", ":P") != _DEFAULT_SCHEDULER


def declare_schedules(app: Any) -> None:
    if has_other_scheduler(app):
        return
    for name, fields in (_cleanup_entry(app) | app.conf.beat_schedule).items():
        entry = fields if isinstance(fields, ScheduleEntry) else ScheduleEntry(**{**fields, "name": name, "app": app})
        if timing := _timing(entry.schedule):
            run_by_workers[name] = entry
            schedule(send_entry.job(name), name=name, catch_up=None, overlap=True, **timing, **_options(app, entry))
        else:
            left_to_beat.append(name)
    signals.beat_init.connect(_leave_entries_to_workers)


def _cleanup_entry(app: Any) -> dict[str, Any]:
    """Return the entry that `celery beat` adds for a result backend that does not expire results by itself."""
    backend, _ = backends.by_url(app.backend_cls or app.conf.result_backend, app.loader)
    if not app.conf.result_expires or backend.supports_autoexpire or backend.__name__ == "DisabledBackend":
        return {}
    return {_CLEANUP: {"task": _CLEANUP, "schedule": schedules.crontab(minute=0, hour=4)}}


def _timing(when: Any) -> dict[str, Any] | None:
    if type(when) is schedules.schedule and when.seconds >= 1:
        return {"every": when.run_every, "tz": when.tz}
    if type(when) is not schedules.crontab:
        return None
    days = _field(when.day_of_month, 31)
    # With both kinds of day, cron runs on either and Celery only on both. So send_entry() tests the day of the week.
    weekdays = _field(when.day_of_week, 7) if days == "*" else "*"
    fields = [_field(when.minute, 60), _field(when.hour, 24), days, _field(when.month_of_year, 12), weekdays]
    return {"cron": " ".join(fields), "tz": when.tz}


def _field(values: set[int], possible: int) -> str:
    return "*" if len(values) == possible else ",".join(map(str, sorted(values)))


def _options(app: Any, entry: Any) -> dict[str, Any]:
    """The job that sends an entry uses its task's queue, which has a worker, and expires as the task would."""
    task = app.tasks.get(entry.task)
    given = {name: entry.options.get(name, getattr(task, name, None)) for name in ("queue", "expires")}
    route = app.amqp.router.route({"queue": given["queue"]}, entry.task, entry.args, entry.kwargs, task)
    options = destination(app.conf.broker_write_url, route["queue"].name if route.get("queue") else "celery")
    return options | {"expires": given["expires"] or None}


@job(name="django_jobs.celery_beat", atomic=True, tries=10)
def send_entry(name: str) -> None:
    """Send the task of an entry. The job is atomic, so that a crash cannot send the task twice."""
    if name not in run_by_workers:
        raise LookupError(f"beat_schedule has no entry named {name!r}. If it is new, restart the workers.")
    entry, slot = run_by_workers[name], current_job().scheduled_for
    if slot and slot.isoweekday() % 7 not in getattr(entry.schedule, "day_of_week", range(7)):
        raise Skip("The entry does not run on this day of the week.")
    Scheduler(get_app(), lazy=True).apply_async(entry, advance=False)


def _leave_entries_to_workers(sender: Any, **kwargs: Any) -> None:
    scheduler = sender.scheduler
    apply_entry = scheduler.apply_entry

    def apply_other_entries(entry: Any, producer: Any = None) -> None:
        if entry.name not in run_by_workers:
            apply_entry(entry, producer=producer)

    scheduler.apply_entry = apply_other_entries
