"""Which transactions are open, and how to act once they have all committed."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from django.db import DatabaseError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobs.db.access import get_dialect, transact
from django_jobs.exceptions import InvalidJob

logger = logging.getLogger("django_jobs.dispatch")

T = TypeVar("T")
_DEADLOCKS = 3


def open_transactions() -> list[BaseDatabaseWrapper]:
    """This thread's connections that have a transaction open. A test's own wrapping one does not count."""
    found = []
    for alias in connections.settings:
        # Not connections.all(), which would cost a tenth of a dispatch.
        connection = getattr(connections._connections, alias, None)  # type: ignore[attr-defined]
        if connection is None:
            continue
        if _is_open(connection) if connection.in_atomic_block else is_manual(connection):
            found.append(connection)
    return found


def is_manual(connection: BaseDatabaseWrapper) -> bool:
    """Autocommit is off, so Django does not say when a commit happens. An atomic block is then only a savepoint."""
    if connection.in_atomic_block:
        return not connection.commit_on_exit
    if connection.connection is None:
        return not connection.settings_dict["AUTOCOMMIT"]
    return not connection.autocommit


def _is_open(connection: Any) -> bool:
    if not is_under_test(connection):
        return True
    # Directly inside a test, a block without a savepoint ends unseen, and cannot roll back alone.
    depth = sum(block._from_testcase for block in connection.atomic_blocks)
    return any(connection.savepoint_ids[depth - 1 :])


def is_under_test(connection: Any) -> bool:
    return bool(connection.atomic_blocks and connection.atomic_blocks[0]._from_testcase)


@contextmanager
def all_or_none() -> Iterator[None]:
    """A transaction on JOBS["DATABASE"], or a savepoint in the caller's, who may catch the error and go on."""
    dialect = get_dialect()
    savepoint = transaction.atomic(dialect.connection.alias) if dialect.connection.in_atomic_block else nullcontext()
    with savepoint, dialect.write_transaction(urgent=True):
        yield


def despite_deadlocks(work: Callable[[], T]) -> T:
    """For a caller's work that locks rows out of order. A deadlock with a worker must not cost their transaction."""
    dialect = get_dialect()
    for _ in range(_DEADLOCKS * dialect.connection.in_atomic_block):
        try:
            with all_or_none():
                return work()
        except DatabaseError as error:
            if not dialect.is_conflict(error) or dialect.connection.needs_rollback:
                raise
    return transact(work, urgent=True)


def after_commits(open_connections: Sequence[BaseDatabaseWrapper], action: Callable[[], object]) -> None:
    """Run `action` when the last of them commits, and never if one rolls back. It cannot raise."""
    for connection in open_connections:
        if is_manual(connection):
            raise InvalidJob(
                f"The database {connection.alias!r} has autocommit off, so its commit cannot be waited for. "
                "Turn autocommit on and use transaction.atomic(), or dispatch after the commit with after_commit=False."
            )
    waiting = len(open_connections)

    def django_jobs_commit_hook() -> None:
        nonlocal waiting
        waiting -= 1
        if waiting == 0:
            try:
                action()
            except Exception:
                # An exception here would cost the commit's later callbacks their turn.
                logger.exception("Could not send jobs after the commit.")

    for connection in open_connections:
        connection.on_commit(django_jobs_commit_hook)
        if is_under_test(connection):
            _treat_savepoint_as_commit(connection)


def _treat_savepoint_as_commit(connection: Any) -> None:
    """In a TestCase nothing commits, so the end of the outermost real block stands in for the commit."""
    if "savepoint_commit" in vars(connection):
        return

    def savepoint_commit(sid: str) -> None:
        type(connection).savepoint_commit(connection, sid)
        if not is_under_test(connection) or _is_open(connection):
            return
        hooks = connection.run_on_commit
        ours = [hook for _, hook, _ in hooks if getattr(hook, "__name__", "") == "django_jobs_commit_hook"]
        taken = set(map(id, ours))
        hooks[:] = [entry for entry in hooks if id(entry[1]) not in taken]
        for hook in ours:
            hook()

    connection.savepoint_commit = savepoint_commit
