"""Declares a job for each task, under the task's name and with Celery's defaults."""

from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter
from typing import Any

from celery.utils.time import rate
from django.conf import settings
from django.urls import get_resolver
from kombu.exceptions import ContentDisallowed

from django_jobs import BoundJob, RateLimit
from django_jobs.contrib.celery import running
from django_jobs.contrib.celery.messages import MESSAGE, REST, Message, named
from django_jobs.contrib.celery.project import get_app
from django_jobs.core.definition import Arguments, Definition
from django_jobs.exceptions import UnknownJob
from django_jobs.introspection import signature_of

_declared: dict[str, "TaskDefinition"] = {}


class TaskDefinition(Definition):
    """`task` is None if this process knows only the task's name, as after send_task()."""

    def __init__(self, name: str, task: Any) -> None:
        def target(*args: Any, **kwargs: Any) -> None: ...

        target.__module__, target.__qualname__ = "celery", f"tasks[{name!r}]"
        super().__init__(target, {"name": name, "loader": f"{__name__}.load", **_options(task)}, {})
        self.task = self.sender = task
        if task:
            with suppress(ValueError):  # Some built-in functions have no signature.
                self._take_parameters(signature_of(task.run))
        parameters = self.signature.parameters.values()
        self.positional = [each.name for each in parameters if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
        self._defaults = {each.name: each.default for each in parameters if each.default is not each.empty}

    def require_fit(self, arguments: Arguments) -> None:
        """Celery reports arguments that do not fit, as an error of the task."""
        if self.task is None:
            raise UnknownJob(_unknown(self.name))
        if MESSAGE not in arguments:
            raise UnknownJob(f"{self.name} is a Celery task here, but it was dispatched as a job.")

    def with_defaults(self, arguments: Arguments) -> Arguments:
        """Return the task's own arguments as it will get them, for the keys of limits and for fake()."""
        try:
            args, kwargs, _ = Message(arguments).decode(running.accepted_content())
        except ContentDisallowed:  # The worker reports this.
            return dict(self._defaults)
        values: Arguments = self._defaults | named(self.positional, args, kwargs) | kwargs
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is Parameter.VAR_POSITIONAL:
                values[name] = values.pop(REST, ())
            elif parameter.kind is Parameter.VAR_KEYWORD:
                values[name] = {key: values.pop(key) for key in kwargs if key == name or key not in self._names}
        return values

    def build(self, arguments: Arguments) -> BoundJob:
        return BoundJob(self, arguments)

    def call(self, job: BoundJob) -> None:
        running.TaskRun(job).run()

    def failure_hook(self) -> Callable[[BoundJob, BaseException], None]:
        return lambda job, error: running.TaskRun(job).report_failure(error)


def _options(task: Any) -> dict[str, Any]:
    """Celery decides what becomes of a task, so the project's default options must not retry, skip or undo one."""
    options: dict[str, Any] = {"tries": 1, "max_crashes": 0, "atomic": False}
    options |= dict.fromkeys(["retry_until", "timeout", "expires"])
    if task is None:
        return options
    options |= {"timeout": task.time_limit or None, "middleware": [running.unless_revoked]}
    if task.acks_late or getattr(task, "retry_on_worker_lost", False):
        del options["max_crashes"]
    if (per_second := rate(task.rate_limit)) and not task.app.conf.worker_disable_rate_limits:
        # Celery spreads the starts evenly, so "60/m" must not become a burst of 60.
        burst = max(1, int(per_second))
        options["rate_limit"] = RateLimit(burst, per=burst / per_second)
    return options


def declare(name: str) -> TaskDefinition:
    task = get_app().tasks.get(name)
    if name not in _declared or _declared[name].task is not task:
        _declared[name] = TaskDefinition(name, task)
    return _declared[name]


def load(name: str) -> None:
    """Declare a task that start-up did not import. `celery worker` finds those that views import, by its checks."""
    if name not in get_app().tasks and getattr(settings, "ROOT_URLCONF", None):
        get_resolver().url_patterns  # noqa: B018
    if name not in get_app().tasks:
        raise UnknownJob(_unknown(name))
    declare(name)


def _unknown(name: str) -> str:
    return (
        f"The Celery app has no task named {name!r}. If it is new, restart the workers. "
        "Otherwise have autodiscover_tasks() find its module, or add that to CELERY_IMPORTS."
    )
