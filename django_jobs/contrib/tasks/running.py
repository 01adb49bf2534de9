"""Declares a job for each task, under the task's name, and runs the task in it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import field, make_dataclass
from importlib import import_module
from typing import Any, NamedTuple

from django.utils import timezone

from django_jobs import BoundJob, Fail, Ticket, current_job, job
from django_jobs.contrib.tasks.api import base, normalize_json, signals
from django_jobs.contrib.tasks.results import Status, add_history, change, new_result
from django_jobs.exceptions import UnknownJob
from django_jobs.introspection import signature_of

# The job options that @task(...) takes, from Django 6.1 and in the backport.
_OPTIONS = (
    *("tries", "backoff", "retry_until", "retry_on", "timeout", "fail_on_timeout", "max_crashes"),
    *("atomic", "concurrency", "rate_limit", "encrypt", "middleware"),
)
JobsTask = make_dataclass(
    "JobsTask",
    [(name, Any, field(default=..., repr=False, hash=False)) for name in _OPTIONS],
    bases=(base.Task,),
    frozen=True,
    kw_only=True,
)
JobsTask.__module__ = __name__  # For pickle.


class Declared(NamedTuple):
    task: Any
    job: Any
    options: dict[str, Any]
    parameters: list[str]

    def named(self, args: list[Any]) -> dict[str, Any]:
        """Return the positional arguments with their names, which the admin needs in order to mask secrets."""
        names = self.parameters + self.parameters[-1:] * len(args)
        return {f"{position} {names[position]}": value for position, value in enumerate(args)}


declared: dict[str, Declared] = {}
_result: ContextVar[Any] = ContextVar("django_jobs.task_result")


def declare(task: Any) -> Declared:
    name, function = task.module_path, task.func
    if name in declared and declared[name].task.func is function:
        return declared[name]

    def run(args: dict[str, Any], kwargs: dict[str, Any], using: list[Any], enqueued_at: float) -> Any:
        if task.takes_context:
            return function(base.TaskContext(task_result=_result.get()), *args.values(), **kwargs)
        return function(*args.values(), **kwargs)

    def failed(error: BaseException, args: Any, kwargs: Any, using: Any, enqueued_at: Any) -> None:
        arguments = {"args": args, "kwargs": kwargs, "using": using, "enqueued_at": enqueued_at}
        _announce_failure(new_result(task, current_job().id, arguments), error)

    def require_fit(args: dict[str, Any], kwargs: dict[str, Any], **rest: Any) -> None:
        try:
            signature_of(function, follow_wrapped=False).bind(*[None] * task.takes_context, *args, **kwargs)
        except TypeError as error:
            raise UnknownJob(
                f"The stored arguments do not fit {name}: {error}. Give new parameters a default."
            ) from None

    vars(run)["require_fit"] = require_fit
    run.__module__, run.__qualname__ = function.__module__, function.__qualname__
    options = {option: value for option in _OPTIONS if (value := getattr(task, option, ...)) is not ...}
    own: Any = {**options, "middleware": [*options.get("middleware", ()), _around_task]}
    as_job = job(run, track="full", loader=f"{__name__}.load", **own)
    as_job.on_failure(failed)
    parameters = [
        f"*{each.name}" if each.kind is each.VAR_POSITIONAL else each.name
        for each in signature_of(function).parameters.values()
        if each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD)
    ]
    declared[name] = Declared(task, as_job, options, parameters[task.takes_context :] or ["*args"])
    return declared[name]


def load(name: str) -> None:
    """Import a task in a worker. The caller has verified that the name was signed with SECRET_KEY."""
    module_name, _, function_name = name.rpartition(".")
    module = import_module(module_name)
    if name not in declared:  # The task is declared for another backend, and was enqueued here with using().
        declare(getattr(module, function_name))


def _around_task(bound: BoundJob, call_next: Callable[[], Any]) -> Any:
    attempt = current_job()
    result = new_result(declared[bound.name].task, attempt.id, bound.arguments)
    now = timezone.now()
    change(result, started_at=now, worker_ids=[attempt.worker])
    if "errors" in attempt.envelope or "releases" in attempt.envelope:
        add_history(result, Ticket(attempt.id).history)
    change(result, status=Status.RUNNING, last_attempted_at=now)
    sender = type(result.task.get_backend())
    # Use send_robust(), so that a receiver's error does not make the task run again.
    signals.task_started.send_robust(sender, task_result=result)
    _result.set(result)
    returned = call_next()
    try:
        value = normalize_json(returned)
    except (TypeError, ValueError) as error:
        raise Fail(f"The task ran, but its return value is not JSON. {error}") from error
    change(result, status=Status.SUCCESSFUL, finished_at=timezone.now(), _return_value=value)
    signals.task_finished.send_robust(sender, task_result=result)
    return value


def _announce_failure(result: Any, error: BaseException) -> None:
    add_history(result, Ticket(result.id).history)
    if "sealed" in current_job().envelope:
        error = Fail("(withheld, since the task is encrypted)")
    try:
        raise error
    except BaseException:  # Django's own receiver logs sys.exc_info().
        signals.task_finished.send_robust(type(result.task.get_backend()), task_result=result)
