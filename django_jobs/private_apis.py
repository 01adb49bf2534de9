"""Every use of a private API of Django, psycopg or the standard library. tests/test_private_apis.py tests each."""

import asyncio
import atexit
import logging
import subprocess
import sys
import threading
import traceback
import weakref
from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from types import FrameType
from typing import Any

from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.utils import DatabaseErrorWrapper

CommitCallback = Callable[[], object]


def connection_that_raised(error: BaseException) -> BaseDatabaseWrapper | None:
    """Return the connection behind one of Django's database errors, which does not name its alias."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code is DatabaseErrorWrapper.__exit__.__code__:
            # The frame is empty if a library has handled the error and cleared its traceback, as Celery does.
            return getattr(frame.f_locals.get("self"), "wrapper", None)
    return None


def existing_connections() -> list[Any]:
    """Return the same as connections.all(initialized_only=True), which would take a tenth of a dispatch's time."""
    local = connections._connections  # type: ignore[attr-defined]
    return [connection for alias in connections.settings if (connection := getattr(local, alias, None))]


def is_in_test_case(connection: Any) -> bool:
    """Return whether the connection's transaction is the one that TestCase wraps around a test."""
    return bool(connection.atomic_blocks and connection.atomic_blocks[0]._from_testcase)


def mark_as_test_case(block: Any) -> Any:
    """Make an atomic block count as the one that TestCase wraps around a test, so that durable blocks work in it."""
    block._from_testcase = True
    return block


def own_savepoints(connection: Any) -> tuple[str, ...]:
    """Return the savepoints of the open atomic blocks, without those that TestCase made."""
    depth = sum(block._from_testcase for block in connection.atomic_blocks)
    return tuple(filter(None, connection.savepoint_ids[max(depth - 1, 0) :]))


def on_commit_first(connection: Any, callback: CommitCallback) -> None:
    """Like on_commit(), but run the callback before all callbacks of other types. One that raises cannot skip it."""
    connection.on_commit(callback)
    entries = connection.run_on_commit
    entry = entries.pop()
    entries.insert(bisect_left(entries, True, key=lambda each: type(each[1]) is not type(callback)), entry)


def count_commit_callbacks(connection: Any) -> int:
    return len(connection.run_on_commit)


def take_commit_callbacks(connection: Any, start: int = 0, kind: Any = object) -> list[tuple[CommitCallback, bool]]:
    """Remove the waiting callbacks of a type, from position `start`. Return each with its `robust` flag."""
    entries = connection.run_on_commit[start:]
    connection.run_on_commit[start:] = [entry for entry in entries if not isinstance(entry[1], kind)]
    return [(callback, is_robust) for _, callback, is_robust in entries if isinstance(callback, kind)]


def is_handling_commit_error() -> bool:
    """Return whether the exception that is being handled came from a commit or from an on_commit() callback."""
    frames = traceback.walk_tb(sys.exc_info()[2])
    return any(frame.f_code is transaction.Atomic.__exit__.__code__ for frame, _ in frames)


def is_test_run() -> bool:
    """Return whether setup_test_environment() is in effect. Django's test runner and pytest-django both call it.

    The public sign of this is `mail.outbox`, but the locmem email backend sets that outside tests too.
    """
    utils = sys.modules.get("django.test.utils")
    return utils is not None and "saved_data" in vars(getattr(utils, "_TestState", object))


def add_cursor_mixin(connection: Any, mixin: type) -> None:
    """Make the connection's cursors inherit from `mixin`, unless it has been given a mixin already.

    The public execute_wrapper() runs too late to hide a query: Sentry and the debug cursor are outside it.
    """
    if "make_cursor" not in vars(connection):
        for name in ("make_cursor", "make_debug_cursor"):
            cursor_class: type = type(getattr(connection, name)(None))
            setattr(connection, name, partial(_with_mixin(cursor_class, mixin), db=connection))


@cache
def _with_mixin(cursor_class: type, mixin: type) -> type:
    return type(cursor_class.__name__, (mixin, cursor_class), {})


def take_connection_pools(connection: Any) -> list[Any]:
    """Make Django forget the pools of this connection's backend, without closing them. Return them."""
    pools = getattr(connection, "_connection_pools", {})
    return [pools.pop(alias) for alias in list(pools)]


def set_pool_check(pool: Any, check: Callable[[Any], None]) -> None:
    """Make psycopg's pool check each connection that it gives out. Django's settings allow no custom check."""
    pool._check = check


def delete_without_signals(rows: Any) -> int:
    """Delete a queryset in one statement. With delete(), a project's catch-all receivers would load every row."""
    return int(rows._raw_delete(rows.db))


def interpreter_flags() -> list[str]:
    """Return the options, such as -O and -W, that give a new interpreter this one's behaviour."""
    return subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined,no-any-return]


def forget_exit_hooks() -> None:
    """In a forked child, drop the parent's atexit functions and finalizers. The child's own still run."""
    atexit._clear()
    finalize: Any = weakref.finalize
    for finalizer in list(finalize._registry):
        finalizer.atexit = False
    finalize._registered_with_atexit = False
    if util := sys.modules.get("multiprocessing.util"):  # Its hook ends the pools and children that are left.
        sys.modules["multiprocessing.process"]._children.clear()
        atexit.register(util._exit_function)


def run_exit_hooks() -> None:
    atexit._run_exitfuncs()


def join_threads() -> None:
    """Shut down concurrent.futures' pools and wait for the threads that are not daemons, as Python does at exit."""
    threading._shutdown()  # type: ignore[attr-defined]


def all_log_handlers() -> set[logging.Handler]:
    """Return the handlers of every logger, and the handler of last resort."""
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    handlers = {handler for logger in loggers for handler in getattr(logger, "handlers", ())}
    return handlers | {logging.lastResort} if logging.lastResort else handlers


def current_frames() -> dict[int, FrameType]:
    """Return the innermost frame of each thread, by thread id."""
    return sys._current_frames()


# Like signal.getsignal(), which is too slow to call after every job because it converts its result to an enum.
signal_handler: Callable[[int], Any] = sys.modules["_signal"].getsignal

running_event_loop: Callable[[], asyncio.AbstractEventLoop | None] = asyncio._get_running_loop
set_running_event_loop = asyncio._set_running_loop


def forget_closed_event_loop() -> None:
    """Make asyncio.get_event_loop() behave as in a new process, after asyncio.run() or loop.close() in this thread."""
    local = getattr(asyncio.events._event_loop_policy, "_local", None)  # type: ignore[attr-defined]
    if local is not None and (local._loop is None or local._loop.is_closed()):
        vars(local).clear()
