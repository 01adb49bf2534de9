"""Where a spawned executor begins. It is imported before Django is set up."""

import logging
import socket
import sys
from collections.abc import Mapping, Sequence

import django
from django.conf import settings

from django_jobs.worker.config import WorkerConfig
from django_jobs.worker.ipc.status_table import StatusTable
from django_jobs.worker.reporting.json_logs import log_as_json


def serve_spawned(
    config: WorkerConfig,
    status_table: StatusTable,
    process_index: int,
    sockets: Sequence[socket.socket],
    databases: Mapping[str, str],
) -> None:
    if config.json:
        log_as_json()
    try:
        # A test runner has renamed the supervisor's, and the settings module still names the real ones.
        for alias in databases.keys() & settings.DATABASES.keys():
            settings.DATABASES[alias]["NAME"] = databases[alias]
        django.setup()
        from django_jobs.worker.launching.preloading import preload

        preload(config.connection)
    except Exception:
        logging.getLogger("django_jobs.worker").exception("An executor cannot load the project.")
        sys.exit(1)
    from django_jobs.worker.executor.process import serve

    serve(config, status_table, process_index, sockets)
