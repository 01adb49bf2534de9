"""@workflow."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack, overload

from asgiref.sync import iscoroutinefunction

from django_jobs.core.attempt import running
from django_jobs.core.definition import Arguments
from django_jobs.core.functions import FunctionDefinition, JobFunction
from django_jobs.core.options import JobOptions, OptionValues
from django_jobs.exceptions import InvalidJob, InvalidOption, InvalidWorkflow
from django_jobs.features.workflows.replay import Replay
from django_jobs.features.workflows.undoing import undo_name
from django_jobs.features.workflows.workflow import Workflow
from django_jobs.introspection import signature_of

P = ParamSpec("P")
R = TypeVar("R")


class WorkflowDefinition(FunctionDefinition):
    def __init__(self, function: Callable[..., Any], options: OptionValues) -> None:
        first = next(iter(signature_of(function).parameters.values()), None)
        if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
            raise InvalidJob(f"A workflow takes `flow` first: def {function.__name__}(flow: Workflow, ...).")
        if not options.get("track", True):
            raise InvalidOption(f"{function.__qualname__} is a workflow, so it is always tracked. Remove track=False.")
        self._first_parameter = first.name
        self._has_atomic_steps = bool(options.get("atomic"))
        super().__init__(function, {"track": True, **options, "atomic": False})
        self.function = self._replay

    def _take_parameters(self, signature: inspect.Signature) -> None:
        super()._take_parameters(signature.replace(parameters=list(signature.parameters.values())[1:]))
        self.aliases += tuple(map(undo_name, (self.name, *self.aliases)))  # This runs before the job is registered.

    def call_error(self, error: TypeError, keywords: Arguments) -> InvalidJob:
        problem = super().call_error(error, keywords)
        if self._first_parameter == "flow":
            return problem
        return InvalidJob(
            f"{problem} Its first parameter, {self._first_parameter!r}, is the one that gets the Workflow."
        )

    def _replay(self, /, *args: Any, **kwargs: Any) -> Any:
        attempt = running.get()
        if attempt.header("workflow") is None:
            raise InvalidWorkflow(
                f"{self.path} is a workflow, and this job was not dispatched as one, so it has no record for its "
                "steps. Call its dispatch(), and not dispatch_sync()."
            )
        flow = Workflow(Replay(attempt), is_async=iscoroutinefunction(self.target), atomic=self._has_atomic_steps)
        return flow._run(partial(self.target, flow, *args, **kwargs))


class WorkflowFunction(JobFunction[P, R]):
    def _define(self, function: Callable[..., Any], options: OptionValues) -> FunctionDefinition:
        return WorkflowDefinition(function, options)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        raise InvalidWorkflow(
            f"{self.__name__} is a workflow, so it cannot be called. Use {self.__name__}.dispatch(...), "
            f"or in another workflow, flow.run('name', {self.__name__}.job(...))."
        )


@overload
def workflow(
    function: Callable[Concatenate[Workflow, P], R], /, **options: Unpack[JobOptions]
) -> WorkflowFunction[P, R]: ...
@overload
def workflow(
    **options: Unpack[JobOptions],
) -> Callable[[Callable[Concatenate[Workflow, P], R]], WorkflowFunction[P, R]]: ...
def workflow(function: Callable[..., Any] | None = None, /, **options: Unpack[JobOptions]) -> Any:
    """Declare a function as a workflow: a job whose finished steps are stored, and do not run again."""
    if function is None:
        return lambda function: WorkflowFunction(function, options)
    return WorkflowFunction(function, options)
