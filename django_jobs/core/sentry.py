"""Support for sentry-sdk 2 and 3. Reach this module through `core.monitoring`, since Sentry may not be installed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any

import sentry_sdk
from sentry_sdk.client import NonRecordingClient
from sentry_sdk.scope import add_global_event_processor, use_isolation_scope, use_scope

from django_jobs.core.error_reports import handles_arguments

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint

    from django_jobs.core.attempt import Attempt


class _ClientWithoutIntegrations(NonRecordingClient):
    def is_active(self) -> bool:
        return True  # Sentry skips an inactive client, and uses the project's client instead.


_MUTED = sentry_sdk.Scope()
_MUTED.client = _ClientWithoutIntegrations()


def muted() -> AbstractContextManager[object]:
    """Turn Sentry's integrations off for a block. Each one checks that the current client has it enabled."""
    return use_scope(_MUTED)


class JobScope:
    """The Sentry scope of one attempt. It starts as a copy of the thread's scope, so it has the project's tags."""

    def __init__(self, attempt: Attempt, *, inline: bool) -> None:
        self._current = sentry_sdk.Scope.get_current_scope().fork()
        self._isolation = scope = sentry_sdk.Scope.get_isolation_scope().fork()
        scope.set_tags({"job_name": attempt.name, "queue": attempt.queue})
        scope.add_event_processor(_drop_variables)
        if not inline:  # An inline job is part of its caller's request, and keeps that request's trace.
            scope.clear_breadcrumbs()
            scope.set_new_propagation_context()
            scope.set_transaction_name(attempt.name, source="task")

    def added_to(self, context: Context) -> Context:
        """Return a copy of the context in which this scope is active."""
        return context.copy().run(self._copy_active_context)

    def _copy_active_context(self) -> Context:
        with use_isolation_scope(self._isolation), use_scope(self._current):
            return copy_context()


def _frames(event: Any) -> Iterator[dict[str, Any]]:
    for owner in (event, *event.get("exception", {}).get("values", ()), *event.get("threads", {}).get("values", ())):
        yield from (owner.get("stacktrace") or {}).get("frames", ())


def _drop_variables(event: Event, hint: Hint) -> Event:
    for frame in _frames(event):
        frame.pop("vars", None)
    return event


def _drop_variables_near_arguments(event: Event, hint: Hint) -> Event:
    """Drop the variables of every frame, because the callers and callees of this package hold the arguments too."""
    if any(handles_arguments(frame.get("module") or "") for frame in _frames(event)):
        return _drop_variables(event, hint)
    return event


add_global_event_processor(_drop_variables_near_arguments)
