"""Keeps the values in this app's SQL out of Sentry, OpenTelemetry and Django's query log.

Those values include job arguments, results and checkpoints. The statements are recognized by the prefix of their
tables, so the rule covers the ORM as well as plain SQL.
"""

from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.backends.utils import CursorWrapper

from django_jobs import private_apis
from django_jobs.core.monitoring import unmonitored


class _HidesOwnStatements(CursorWrapper):
    hidden_if_contains = "django_jobs_"

    def execute(self, sql: Any, params: Any = None) -> Any:
        if self._is_hidden(sql):
            with unmonitored():
                return super().execute(sql, params)
        __traceback_hide__ = True  # Without this frame, error reports treat the project's own queries as usual.
        return super().execute(sql, params)

    def executemany(self, sql: Any, param_list: Any) -> Any:
        if self._is_hidden(sql):
            with unmonitored():
                return super().executemany(sql, param_list)
        __traceback_hide__ = True
        return super().executemany(sql, param_list)

    def debug_sql(self, sql: Any = None, *values: Any, **options: Any) -> Any:
        """Django's debug cursor logs each query with this. A hidden query is logged with its placeholders."""
        log = super().debug_sql  # type: ignore[misc]
        return log(sql) if self._is_hidden(sql) else log(sql, *values, **options)

    def _is_hidden(self, sql: Any) -> bool:
        return isinstance(sql, str) and self.hidden_if_contains in sql


class _HidesAllStatements(_HidesOwnStatements):
    hidden_if_contains = ""


def hide_own_statements() -> None:
    """Apply the rule to every connection of this process, now and later."""
    connection_created.connect(_on_connection_created)
    for connection in connections.all(initialized_only=True):
        _on_connection_created(connection)


def hide_all_statements(connection: BaseDatabaseWrapper) -> None:
    """Hide everything on a new connection that a worker polls with, including BEGIN and reads of the clock."""
    private_apis.add_cursor_mixin(connection, _HidesAllStatements)


def _on_connection_created(connection: BaseDatabaseWrapper, **kwargs: Any) -> None:
    private_apis.add_cursor_mixin(connection, _HidesOwnStatements)
