"""The app's database: dialects, connections, transactions and SQL."""

from django.db import connections


def prepare_for_a_second_writer(alias: str) -> None:
    """Make SQLite's transactions IMMEDIATE. A deferred one fails if a worker writes between its read and its write."""
    database = connections.settings[alias]
    if database["ENGINE"].endswith(("sqlite3", "spatialite")):
        database["OPTIONS"].setdefault("transaction_mode", "IMMEDIATE")
