"""Starts executors for the supervisor, and reports when they exit."""

import multiprocessing
import socket
from collections.abc import Callable, Sequence
from importlib import import_module
from multiprocessing.process import BaseProcess

from django_jobs.db.sessions import close_before_fork
from django_jobs.drivers import get_driver
from django_jobs.worker.config import CAN_FORK_SAFELY, WorkerConfig
from django_jobs.worker.ipc.channel import Channel
from django_jobs.worker.ipc.status_table import StatusTable
from django_jobs.worker.launching.code_coverage import coverage_options
from django_jobs.worker.launching.fork_server import ForkServer
from django_jobs.worker.launching.forking import Exit
from django_jobs.worker.launching.preloading import preload
from django_jobs.worker.launching.project import Project
from django_jobs.worker.launching.startup import Startup, run_spawned_executor

Listen = Callable[[Channel, Callable[[Exit], object]], None]  # Passes each message of a channel to a callback.


class Launcher:
    """Create the launcher before any thread starts, because --start-method fork copies this process."""

    def __init__(self, config: WorkerConfig, status_table: StatusTable, listen: Listen, *, owns_process: bool) -> None:
        self.config = config
        self.status_table = status_table
        self._startup = Startup(config, Project.of_this_process(owns_process=owns_process), coverage_options())
        self._spawned: dict[BaseProcess, int] = {}
        self._exits: list[Exit] = []
        self._listen = listen
        self._server: ForkServer | None = None
        if config.start_method == "fork":
            import_module("django_jobs.worker.executor.process")  # Executors then share this code too.
            preload()
            get_driver(config.connection).preload()
            close_before_fork()
            self._use(ForkServer.copy_this_process(self._startup, status_table))
        elif CAN_FORK_SAFELY:
            self._use(ForkServer.start_clean(self._startup, status_table))

    def _use(self, server: ForkServer) -> None:
        self._server = server
        self._listen(server.channel, self._exits.append)

    def start(self, process_index: int, sockets: Sequence[socket.socket]) -> None:
        if self._server and self._server.channel.is_closed:
            # The server has died. The supervisor has threads by now, so the replacement cannot be a copy of it.
            self._server.close()
            self._server = None
        if self._server is None and CAN_FORK_SAFELY:
            self._use(ForkServer.start_clean(self._startup, self.status_table))
        if self._server:
            self._server.request_executor(process_index, sockets)
        else:
            arguments = (self._startup, self.status_table, process_index, sockets)
            process = multiprocessing.get_context("spawn").Process(target=run_spawned_executor, args=arguments)
            process.start()
            self._spawned[process] = process_index

    def abort_start(self, process_index: int) -> None:
        """Kill an executor that has not reported its process id, or the fork server that has not started it."""
        spawned = [process for process, its_index in self._spawned.items() if its_index == process_index]
        if process := next(iter(spawned), self._server):
            process.kill()

    def take_exits(self) -> list[Exit]:
        """Return the executors that have exited since the last call."""
        exits = self._exits[:]
        self._exits.clear()
        for process in [process for process in self._spawned if process.exitcode is not None]:
            exits.append(Exit(self._spawned.pop(process), process.pid or 0, process.exitcode or 0))
        return exits

    def close(self) -> None:
        for process in self._spawned:
            process.kill()
            process.join()
        if self._server:
            self._server.close()
