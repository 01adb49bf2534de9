import time
from collections.abc import Mapping, Sequence
from typing import Any

from django.core.checks import CheckMessage, Error

from django_jobs import Ticket, check_options, dispatch
from django_jobs.contrib.tasks.api import BaseTaskBackend, TaskResultDoesNotExist, base, normalize_json, signals
from django_jobs.contrib.tasks.results import add_history, change, new_result
from django_jobs.contrib.tasks.running import JobsTask, declare, declared
from django_jobs.exceptions import InvalidOption, JobsError, NotTracked, UnknownJob

_NOT_FOR_TASKS = frozenset({"delay", "priority", "track", "unique", "debounce"})


class JobsBackend(BaseTaskBackend):  # type: ignore[misc]
    """Runs tasks as jobs. Its OPTIONS are job options."""

    task_class = JobsTask
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def validate_task(self, task: Any) -> None:
        super().validate_task(task)
        declare(task)

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        own = declare(task)
        options = {k: v for k, v in self._job_options().items() if k not in own.options or k == "middleware"}
        if task.queue_name != base.DEFAULT_TASK_QUEUE_NAME:  # The default means the connection's default queue.
            options["queue"] = task.queue_name
        if task.priority:
            options["priority"] = int(task.priority)
        if task.run_after:
            options["delay"] = task.run_after
        using = [self.alias, task.queue_name, task.priority, task.run_after]
        bound = own.job.job(own.named(normalize_json(args)), normalize_json(kwargs), using, time.time())
        result = new_result(task, "", bound.arguments)
        change(result, id=dispatch(bound, **options).id)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        try:
            history = Ticket(result_id).history
            bound = history.job
        except (NotTracked, UnknownJob) as error:
            raise TaskResultDoesNotExist(result_id) from error
        if bound.name not in declared:
            raise TaskResultDoesNotExist(result_id)
        result = new_result(declared[bound.name].task, result_id, bound.arguments)
        add_history(result, history)
        return result

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        try:
            check_options(self._job_options(), f"TASKS[{self.alias!r}]['OPTIONS']")
        except JobsError as error:
            return [Error(str(error), id="django_jobs.E041")]
        return []

    def _job_options(self) -> dict[str, Any]:
        if refused := sorted(_NOT_FOR_TASKS & self.options.keys()):
            raise InvalidOption(f"TASKS[{self.alias!r}]['OPTIONS']: {refused[0]!r} cannot be set here. Remove it.")
        return self.options  # type: ignore[no-any-return]
