"""Makes a job inside a test's transaction behave as it does on a worker, which runs it in autocommit mode."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from django_jobs import private_apis
from django_jobs.conf import get_settings
from django_jobs.core.environment import Environment
from django_jobs.db.transactions import is_open
from django_jobs.drivers.traits import error_aborts_transaction


def has_database() -> bool:
    try:
        connections[get_settings().database].cursor().close()
    except (AssertionError, RuntimeError, ImproperlyConfigured):  # The test may not query, or has no database.
        return False
    return True


class FakeEnvironment(Environment):
    def __init__(self) -> None:
        self.stores_failures = has_database()
        self._test_connections: list[Any] = list(
            filter(private_apis.is_in_test_case, connections.all(initialized_only=True))
        )
        self._earlier_hooks: list[int] = []

    @contextmanager
    def as_if_autocommit(self) -> Iterator[None]:
        with ExitStack() as stack:
            for connection in self._test_connections:
                stack.enter_context(connection.execute_wrapper(_isolate_error))
            yield

    def arm(self, timeout: float | None, grace: float) -> None:
        self._earlier_hooks = [private_apis.count_commit_callbacks(connection) for connection in self._test_connections]

    def clean_up(self) -> bool:
        """Run the job's on_commit() callbacks. Django does not, because the test's transaction never commits."""
        for connection in self._test_connections:
            connection.needs_rollback = False
        earlier, self._earlier_hooks = self._earlier_hooks, []
        for connection, first in zip(self._test_connections, earlier, strict=False):
            while hooks := private_apis.take_commit_callbacks(connection, first):
                for hook, is_robust in hooks:
                    try:
                        hook()
                    except Exception:
                        connection.needs_rollback = False
                        if not is_robust:
                            raise
        return False


def _isolate_error(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]) -> Any:
    """Outside the job's own atomic blocks, let an error undo only its statement, and not the test's transaction."""
    connection = context["connection"]
    if is_open(connection) or sql.startswith(("SAVEPOINT", "RELEASE", "ROLLBACK")):
        return execute(sql, params, many, context)
    connection.needs_rollback = False
    if not error_aborts_transaction(connection):
        return execute(sql, params, many, context)
    with closing(connection.create_cursor()) as cursor:  # assertNumQueries() does not see this cursor.
        cursor.execute("SAVEPOINT django_jobs_statement")
        try:
            return execute(sql, params, many, context)
        except Exception:
            cursor.execute("ROLLBACK TO SAVEPOINT django_jobs_statement")
            raise
        finally:
            cursor.execute("RELEASE SAVEPOINT django_jobs_statement")
