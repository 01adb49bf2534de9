"""The code that runs in a fork server. It must be importable without Django's settings."""

import gc
import logging
import os
import pickle
import selectors
import signal
import socket
import struct
import sys
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple, NoReturn

from django_jobs.private_apis import forget_exit_hooks, join_threads
from django_jobs.worker.exiting import exit_without_waiting
from django_jobs.worker.groups import ignore_stop_signals, kill_group
from django_jobs.worker.ipc.channel import Channel
from django_jobs.worker.ipc.status_table import StatusTable
from django_jobs.worker.launching.startup import Startup, run_executor

logger = logging.getLogger("django_jobs.worker")

REQUEST = struct.Struct("!I")  # The process index of the executor to start. Its sockets are attached.
SOCKETS_PER_REQUEST = 200  # Linux allows 253 in one message.


class Exit(NamedTuple):
    process_index: int
    pid: int
    code: int


def run_clean_server() -> None:
    """Run as the main function of a new interpreter. Only executors return from it, and they exit as usual."""
    ignore_stop_signals()
    requests, table, instructions = map(int, sys.argv[1:4])
    with open(instructions, "rb") as file:
        startup, modules = pickle.load(file)
    with open(table, "r+b") as file:
        status_table = StatusTable(startup.config, file)
    _import_without_settings(modules)
    process_index, sockets = _Server(socket.socket(fileno=requests), startup.config.threads).serve()
    run_executor(startup, status_table, process_index, sockets)


def run_copied_server(startup: Startup, status_table: StatusTable, requests: socket.socket) -> NoReturn:
    """Run in a fork of the supervisor. Neither the server nor an executor may return into the supervisor's code."""
    try:
        ignore_stop_signals()
        os.setpgid(0, 0)
        process_index, sockets = _Server(requests, startup.config.threads).serve()
        forget_exit_hooks()  # They clean up things that the supervisor and the other executors still use.
        run_executor(startup, status_table, process_index, sockets, has_project=True)
        join_threads()
        exit_without_waiting()
    except Exception:
        logger.exception("A process of this worker has failed.")
    finally:
        os._exit(1)


def _import_without_settings(modules: list[str]) -> None:
    """Import libraries, so that executors share their memory. Skip any module that needs the project."""
    settings_module = os.environ.pop("DJANGO_SETTINGS_MODULE", None)
    gc.disable()
    for name in modules:
        with suppress(Exception):
            import_module(name)
    gc.freeze()  # A garbage collection would write to every page, and the pages would no longer be shared.
    gc.enable()
    if settings_module is not None:
        os.environ["DJANGO_SETTINGS_MODULE"] = settings_module


class _Server:
    """The server has its own process group, so it survives a kill of the supervisor's and can end the executors."""

    def __init__(self, requests: socket.socket, threads: int) -> None:
        self._channel = Channel(requests, blocking=True)
        self._sockets_per_executor = 1 + threads
        self._process_indexes: dict[int, int] = {}  # By process id.

    def serve(self) -> tuple[int, list[socket.socket]]:
        """Fork on request until the supervisor has gone. In each child, return its process index and its sockets."""
        wake_reader, wake_writer = socket.socketpair()
        wake_writer.setblocking(False)
        signal.set_wakeup_fd(wake_writer.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        with wake_reader, wake_writer, self._channel.socket as requests, selectors.PollSelector() as selector:
            selector.register(wake_reader, selectors.EVENT_READ)
            selector.register(requests, selectors.EVENT_READ)
            while True:
                if any(key.fileobj is wake_reader for key, _ in selector.select()):
                    wake_reader.recv(4096)
                    self._report_exits()
                    continue
                process_index, sockets = self._read_request()
                pid = os.fork()
                if pid == 0:
                    signal.set_wakeup_fd(-1)
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    return process_index, sockets
                self._process_indexes[pid] = process_index
                for sock in sockets:
                    sock.close()

    def _read_request(self) -> tuple[int, list[socket.socket]]:
        sockets: list[socket.socket] = []
        while len(sockets) < self._sockets_per_executor:
            try:
                data, descriptors, _, _ = socket.recv_fds(self._channel.socket, REQUEST.size, SOCKETS_PER_REQUEST)
            except OSError:
                self._exit()
            if not descriptors:
                self._exit()
            sockets += [socket.socket(fileno=descriptor) for descriptor in descriptors]
        return REQUEST.unpack(data)[0], sockets

    def _report_exits(self) -> None:
        while self._process_indexes:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            self._channel.send(Exit(self._process_indexes.pop(pid), pid, os.waitstatus_to_exitcode(status)))

    def _exit(self) -> NoReturn:
        for pid in self._process_indexes:
            os.kill(pid, signal.SIGKILL)  # A new executor may not have its own group yet.
            kill_group(pid)
        os._exit(0)
