"""A worker runs a job in autocommit. Inside a test's transaction, this gives the job the same behaviour."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from django_jobs import private_apis
from django_jobs.conf import get_settings
from django_jobs.db.transactions import is_open
from django_jobs.drivers.traits import error_aborts_transaction
from django_jobs.execution.environment import Environment


def has_database() -> bool:
    try:
        connections[get_settings().database].cursor().close()
    except (AssertionError, RuntimeError, ImproperlyConfigured):  # Django's refusal, pytest-django's, or no DATABASES.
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
                stack.enter_context(connection.execute_wrapper(_failing_alone))
            yield

    def arm(self, timeout: float | None) -> None:
        self._earlier_hooks = [private_apis.count_commit_callbacks(connection) for connection in self._test_connections]

    def clean_up(self) -> bool:
        """Also runs the job's own on_commit() callbacks, which the test's transaction has held back."""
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


def _failing_alone(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]) -> Any:
    """Outside the job's own atomic blocks, an error costs that statement and nothing else."""
    connection = context["connection"]
    if is_open(connection) or sql.startswith(("SAVEPOINT", "RELEASE", "ROLLBACK")):
        return execute(sql, params, many, context)
    connection.needs_rollback = False
    if not error_aborts_transaction(connection):
        return execute(sql, params, many, context)
    with closing(connection.create_cursor()) as cursor:  # Django does not count this one's queries.
        cursor.execute("SAVEPOINT django_jobs_statement")
        try:
            return execute(sql, params, many, context)
        except Exception:
            cursor.execute("ROLLBACK TO SAVEPOINT django_jobs_statement")
            raise
        finally:
            cursor.execute("RELEASE SAVEPOINT django_jobs_statement")
