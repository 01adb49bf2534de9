"""--rollback: runs a job inside one transaction on each database, as TestCase runs a test."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import Error, connections, transaction
from django.db.backends.signals import connection_created

from django_jobs.exceptions import JobsError
from django_jobs.management.replaying.scratch import ALIAS
from django_jobs.private_apis import mark_as_test_case

_WRITES_NOTHING = re.compile(r"[\s(]*(SELECT|BEGIN|SAVEPOINT|RELEASE|ROLLBACK|SET|SHOW)\b", re.IGNORECASE)


@contextmanager
def rolled_back() -> Iterator[list[Any]]:
    """Yield the connections that will roll back. Any connection that opens later can only read."""

    def make_read_only(connection: Any, **_: Any) -> None:
        if connection.alias != ALIAS:
            connection.execute_wrappers.insert(0, _refuse_writes)
            stack.callback(connection.execute_wrappers.remove, _refuse_writes)

    with ExitStack() as stack:
        covered = []
        for connection in connections.all():
            if connection.alias == ALIAS:
                continue
            # A laptop may not reach every database, and the job may not need them all.
            with suppress(Error, ImproperlyConfigured):
                connection.ensure_connection()
            if connection.connection is None:
                continue
            if not connection.features.supports_transactions:
                raise JobsError(f"The database {connection.alias!r} has no transactions, so --rollback cannot work.")
            stack.enter_context(mark_as_test_case(transaction.atomic(connection.alias)))
            stack.callback(connection.set_rollback, True)
            covered.append(connection)
        connection_created.connect(make_read_only)
        stack.callback(connection_created.disconnect, make_read_only)
        yield covered


def _refuse_writes(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
    if not _WRITES_NOTHING.match(str(sql)):
        raise JobsError(
            f"The job writes to the database {context['connection'].alias!r} through a new connection, as another "
            "thread does. --rollback could not undo that, so the write was refused."
        )
    return execute(sql, params, many, context)
