"""The app's database: dialects, connections, transactions and SQL."""

from django.db import connections


def prepare_for_a_second_writer(alias: str) -> None:
    """A worker writes while requests do. SQLite fails a deferred transaction that reads and then meets a writer."""
    database = connections.settings[alias]
    if database["ENGINE"].endswith(("sqlite3", "spatialite")):
        database["OPTIONS"].setdefault("transaction_mode", "IMMEDIATE")
