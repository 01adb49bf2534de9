"""Chooses the queue table class for the database's vendor."""

from django.utils.module_loading import import_string

from django_jobs.db.access import get_dialect
from django_jobs.db.dialect import Dialect
from django_jobs.drivers.database.queue_table import QueueTable

# The classes are imported on demand, because each needs its vendor's client library.
_CLASSES = {
    "postgresql": "django_jobs.drivers.database.postgresql.queue_table.PostgreSQLQueueTable",
    "sqlite": "django_jobs.drivers.database.sqlite.SQLiteQueueTable",
    "mysql": "django_jobs.drivers.database.mysql.MySQLQueueTable",
}


def get_table(dialect: Dialect | None = None) -> QueueTable:
    """Return the queue table on this thread's connection. It lasts as long as the dialect does."""
    dialect = dialect or get_dialect()
    kept = vars(dialect)
    if "queue_table" not in kept:
        kept["queue_table"] = import_string(_CLASSES[dialect.connection.vendor])(dialect)
    return kept["queue_table"]  # type: ignore[no-any-return]
