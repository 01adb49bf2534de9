import logging
import multiprocessing
import socket
from collections.abc import Sequence
from multiprocessing.process import BaseProcess

from django.db import connections

from django_jobs.worker.config import WorkerConfig
from django_jobs.worker.ipc.status_table import StatusTable
from django_jobs.worker.launching.fork_server import ForkServer
from django_jobs.worker.launching.spawning import serve_spawned

logger = logging.getLogger("django_jobs.worker")


class Launcher:
    """Starts executors and reports their exits. Build it before any thread."""

    def __init__(self, config: WorkerConfig, status_table: StatusTable) -> None:
        self.config = config
        self.status_table = status_table
        self.fork_server = ForkServer(config, status_table) if config.start_method == "fork" else None
        self._spawned: dict[BaseProcess, int] = {}

    def start(self, process_index: int, sockets: Sequence[socket.socket]) -> None:
        if self.fork_server and not self.fork_server.channel.is_closed:
            try:
                return self.fork_server.start(process_index, sockets)
            except OSError as error:
                logger.warning("Executors can no longer be forked, and will be spawned: %s", error)
                self.fork_server.channel.is_closed = True
        databases = {alias: database["NAME"] for alias, database in connections.settings.items()}
        arguments = (self.config, self.status_table, process_index, sockets, databases)
        process = multiprocessing.get_context("spawn").Process(target=serve_spawned, args=arguments)
        process.start()
        self._spawned[process] = process_index
        return None

    def kill_spawned(self, process_index: int) -> None:
        for process, its_index in self._spawned.items():
            if its_index == process_index:
                process.kill()

    def spawned_exits(self) -> list[tuple[int, int, int]]:
        """Return the process index, process id and exit code of each spawned executor that has ended."""
        ended = [process for process in self._spawned if process.exitcode is not None]
        return [(self._spawned.pop(process), process.pid or 0, process.exitcode or 0) for process in ended]

    def close(self) -> None:
        for process in self._spawned:
            process.kill()
            process.join()
        if self.fork_server:
            self.fork_server.close()
