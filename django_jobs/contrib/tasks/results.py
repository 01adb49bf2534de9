"""Builds Django's TaskResult from a job's arguments and history."""

import builtins
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.utils import timezone

from django_jobs import Ticket
from django_jobs.contrib.tasks.api import base, normalize_json

Status = base.TaskResultStatus
_STATUSES = {"waiting": Status.READY, "running": Status.RUNNING, "succeeded": Status.SUCCESSFUL}


def change(result: Any, **fields: Any) -> None:
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def new_result(task: Any, result_id: str, arguments: Mapping[str, Any]) -> Any:
    """Return the TaskResult of a task that has not started. The stored using() options are applied to `task`."""
    backend, queue_name, priority, run_after = using = arguments["using"]
    if using != [task.backend, task.queue_name, task.priority, task.run_after]:
        task = task.using(backend=backend, queue_name=queue_name, priority=priority, run_after=run_after)
    return base.TaskResult(
        task=task,
        id=result_id,
        status=Status.READY,
        enqueued_at=_naive_unless_use_tz(datetime.fromtimestamp(arguments["enqueued_at"], UTC)),
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=list(arguments["args"].values()),
        kwargs=arguments["kwargs"],
        backend=backend,
        errors=[],
        worker_ids=[],
    )


def add_history(result: Any, history: Any) -> None:
    starts = history.starts
    change(
        result,
        status=_STATUSES.get(history.status, Status.FAILED),
        started_at=_naive_unless_use_tz(starts[0].at) if starts else None,
        last_attempted_at=_naive_unless_use_tz(starts[-1].at) if starts else None,
        finished_at=history.finished_at and _naive_unless_use_tz(history.finished_at),
        worker_ids=[start.worker for start in starts],
        errors=[_error(error["type"], error["traceback"]) for error in history.errors],
    )
    if history.status == "succeeded":
        change(result, _return_value=normalize_json(Ticket(result.id).result))
    elif history.status in ("cancelled", "skipped"):
        result.errors.append(_error("JobCancelled", f"The task was {history.status}."))


def _error(type_name: str, traceback: str) -> Any:
    if "." not in type_name:
        type_name = f"{'builtins' if hasattr(builtins, type_name) else 'django_jobs.exceptions'}.{type_name}"
    return base.TaskError(exception_class_path=type_name, traceback=traceback)


def _naive_unless_use_tz(moment: datetime) -> datetime:
    return moment if settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())
