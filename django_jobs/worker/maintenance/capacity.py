"""Compares the connections that a worker may open with what its database allows."""

from django.db import connections

from django_jobs.db.access import translate_errors
from django_jobs.worker.config import WorkerConfig

# One each for the fetcher, the notification listener, the completer, maintenance and the scheduler.
SUPERVISOR_CONNECTIONS = 5


def connection_warnings(config: WorkerConfig) -> list[str]:
    """Return a warning for each limit of JOBS["DATABASE"] that the worker could exceed."""
    with translate_errors() as dialect:
        limits, alias = dialect.connection_limits(), dialect.connection.alias
    per_process = config.threads
    if pool := connections.settings[alias]["OPTIONS"].get("pool"):
        sizes = pool if isinstance(pool, dict) else {}
        per_process = sizes.get("max_size") or sizes.get("min_size", 4)
    needed = config.max_processes * per_process + SUPERVISOR_CONNECTIONS
    return [
        f"This worker could open {needed} connections to the database {alias!r}, but {limit.setting} allows "
        f"{limit.allowed}, and others use {limit.used - 1}. Jobs will wait for a connection, and your site may be "
        "refused one. Lower --processes or --threads, or raise that limit."
        for limit in limits
        if needed > limit.allowed - (limit.used - 1)
    ]
