"""A worker runs a job in autocommit. Inside a test's transaction, this gives the job the same behaviour."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from django_jobs.conf import get_settings
from django_jobs.db.transactions import is_under_test, open_transactions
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
        self._wrapped: list[Any] = [each for each in connections.all(initialized_only=True) if is_under_test(each)]
        self._earlier_hooks: list[int] = []

    @contextmanager
    def as_if_autocommit(self) -> Iterator[None]:
        with ExitStack() as stack:
            for connection in self._wrapped:
                stack.enter_context(connection.execute_wrapper(_failing_alone))
            yield

    def arm(self, timeout: float | None) -> None:
        self._earlier_hooks = [len(connection.run_on_commit) for connection in self._wrapped]

    def clean_up(self) -> bool:
        """Also runs the job's own on_commit() callbacks, which the test's transaction has held back."""
        for connection in self._wrapped:
            connection.needs_rollback = False
        earlier, self._earlier_hooks = self._earlier_hooks, []
        for connection, first in zip(self._wrapped, earlier, strict=False):
            while len(connection.run_on_commit) > first:
                hooks, connection.run_on_commit[first:] = connection.run_on_commit[first:], []
                for _, hook, is_robust in hooks:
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
    if connection in open_transactions() or sql.startswith(("SAVEPOINT", "RELEASE", "ROLLBACK")):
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
