"""Facts about stores that the testing kit imitates. They need neither a connection nor the store's library."""

from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobs.conf import ConnectionSettings


def joins_transactions(settings: ConnectionSettings) -> bool:
    return settings.driver == "database"


def error_aborts_transaction(connection: BaseDatabaseWrapper) -> bool:
    """The other vendors undo only the statement that failed."""
    return connection.vendor == "postgresql"
