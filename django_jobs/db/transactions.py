"""Finds the open transactions, and runs code when they commit or roll back."""

import logging
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobs import private_apis
from django_jobs.exceptions import InvalidJob

logger = logging.getLogger("django_jobs.dispatch")


def open_transactions() -> list[BaseDatabaseWrapper]:
    """Return this thread's connections that are in a transaction. The one that wraps a TestCase does not count."""
    return [connection for connection in private_apis.existing_connections() if is_open(connection)]


def is_open(connection: BaseDatabaseWrapper) -> bool:
    if not connection.in_atomic_block:
        return is_manual(connection)
    # Directly inside a test, a block without a savepoint does not count: it cannot roll back by itself.
    return not private_apis.is_in_test_case(connection) or bool(private_apis.own_savepoints(connection))


def is_manual(connection: BaseDatabaseWrapper) -> bool:
    """Return whether autocommit is off. Django then runs no callback at the commit."""
    if connection.in_atomic_block:
        return not connection.commit_on_exit
    if connection.connection is None:
        return not connection.settings_dict["AUTOCOMMIT"]
    return not connection.autocommit


class _Callback:
    """An on_commit() callback that logs its error, since raising it would skip the later callbacks."""

    def __init__(self, action: Callable[[], object]) -> None:
        self.action = action

    def __call__(self) -> None:
        try:
            self.action()
        except Exception:
            logger.exception("Could not send jobs after the commit.")


class _FirstCallback(_Callback):
    """Runs before the project's own callbacks."""


def after_commits(
    connections: Sequence[BaseDatabaseWrapper],
    action: Callable[[], object],
    *,
    first: bool = False,
    on_rollback: Callable[[], object] | None = None,
) -> None:
    """Run `action` when the last of the connections commits, and never if one of them rolls back.

    With `first`, the action runs before the project's on_commit() callbacks, so their errors cannot skip it.
    `on_rollback` needs `first`. It is called for each connection that rolls back the current block, or closes.
    """
    for connection in connections:
        if is_manual(connection):
            raise InvalidJob(
                f"The database {connection.alias!r} has autocommit off, so a job cannot wait for its commit. "
                "Turn autocommit on and use transaction.atomic(), or dispatch after the commit with after_commit=False."
            )
    uncommitted = {connection.alias for connection in connections}

    def committed(alias: str) -> None:
        uncommitted.remove(alias)
        if not uncommitted:
            action()

    def dropped(alias: str) -> None:
        if on_rollback and alias in uncommitted:
            on_rollback()

    for connection in connections:
        callback = (_FirstCallback if first else _Callback)(partial(committed, connection.alias))
        if private_apis.is_in_test_case(connection):
            connection.on_commit(callback)
            if _commit_in_test_case not in connection.execute_wrappers:
                connection.execute_wrappers.insert(0, _commit_in_test_case)
        elif first:
            private_apis.on_commit_first(connection, callback)
        else:
            connection.on_commit(callback)
        if on_rollback:
            # Django has no rollback hook, but a rollback drops the only reference to the callback.
            weakref.finalize(callback, dropped, connection.alias).atexit = False


def _commit_in_test_case(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
    """A database execute wrapper. A TestCase never commits, so the end of the test's own block acts as the commit."""
    result, connection = execute(sql, params, many, context), context["connection"]
    is_release = isinstance(sql, str) and sql.startswith("RELEASE SAVEPOINT")
    if is_release and private_apis.is_in_test_case(connection) and not is_open(connection):
        for callback, _ in private_apis.take_commit_callbacks(connection, kind=_Callback):
            callback()
    return result
