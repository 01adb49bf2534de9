"""Keeps job arguments out of Sentry and OpenTelemetry. Imports neither unless the project has imported it."""

import sys
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from types import ModuleType

_NO_CHANGE = nullcontext()


@cache
def _import_sentry_support() -> ModuleType | None:
    from sentry_sdk.consts import VERSION

    if VERSION.startswith(("0.", "1.")):
        return None  # These versions have no scopes of the kind that this package uses.
    from django_jobs.core import sentry

    return sentry


def sentry_support() -> ModuleType | None:
    """Return the module `core.sentry`, or None if the project does not use sentry-sdk 2 or later."""
    return _import_sentry_support() if "sentry_sdk" in sys.modules else None


def unmonitored() -> AbstractContextManager[object]:
    """Return a context manager in which Sentry and OpenTelemetry's instrumentation record nothing.

    Put it around each call to a store, because such a call may carry job arguments, or be an idle worker's poll.
    Do not log inside it: Sentry would not see the message.
    """
    sentry = sentry_support()
    instrumentation = sys.modules.get("opentelemetry.instrumentation.utils")
    if not sentry and not instrumentation:
        return _NO_CHANGE
    stack = ExitStack()
    if sentry:
        stack.enter_context(sentry.muted())
    if instrumentation:
        stack.enter_context(instrumentation.suppress_instrumentation())
    return stack
