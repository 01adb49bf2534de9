"""The first steps of every executor. This module is imported before Django is set up."""

import logging
import multiprocessing
import os
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from io import TextIOWrapper
from typing import Any, NamedTuple

from django_jobs.worker.config import WorkerConfig
from django_jobs.worker.groups import ignore_stop_signals, leave_group
from django_jobs.worker.ipc.channel import Channel
from django_jobs.worker.ipc.status_table import StatusTable
from django_jobs.worker.launching.code_coverage import start_coverage
from django_jobs.worker.launching.project import Project
from django_jobs.worker.reporting.json_logs import log_as_json
from django_jobs.worker.reporting.log_handlers import limit_waits_for_streams

logger = logging.getLogger("django_jobs.worker")


class Startup(NamedTuple):
    """What the supervisor tells every executor."""

    config: WorkerConfig
    project: Project
    coverage: dict[str, Any] | None


def run_executor(
    startup: Startup,
    status_table: StatusTable,
    process_index: int,
    sockets: Sequence[socket.socket],
    *,
    has_project: bool = False,
) -> None:
    leave_group()
    ignore_stop_signals()
    for sock in sockets:
        sock.set_inheritable(False)
    # Sent first, so that the supervisor can kill an executor that hangs while it loads the project.
    Channel(sockets[0], blocking=True).send(os.getpid())
    if isinstance(sys.stdout, TextIOWrapper):
        # Show each line at once, as a terminal does. A buffered line would be lost if the process were killed.
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    if startup.coverage:
        start_coverage(startup.coverage)

    def serve_jobs() -> None:
        # These modules import models, so they need the project.
        from django_jobs.worker.executor.process import serve
        from django_jobs.worker.launching.preloading import preload
        from django_jobs.worker.reporting.job_threads import follow_jobs_into_threads

        preload()
        limit_waits_for_streams()
        follow_jobs_into_threads()
        serve(startup.config, status_table, process_index, sockets)

    if has_project:
        serve_jobs()
        return
    if startup.config.json:
        log_as_json()
    try:
        startup.project.load(then=serve_jobs)
    except Exception:
        logger.exception("An executor cannot load the project.")
        sys.exit(1)


def run_spawned_executor(
    startup: Startup, status_table: StatusTable, process_index: int, sockets: Sequence[socket.socket]
) -> None:
    """Undo what multiprocessing changes in its children, since a job would notice, and then run the executor."""
    multiprocessing.set_start_method(None, force=True)
    with suppress(OSError):
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
    run_executor(startup, status_table, process_index, sockets)
