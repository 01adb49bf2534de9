"""Forks executors from a copy of the supervisor that was made before it had any thread or connection."""

import atexit
import gc
import logging
import os
import selectors
import signal
import socket
import struct
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from django_jobs.db.sessions import close_before_fork
from django_jobs.worker.config import WorkerConfig
from django_jobs.worker.executor.process import serve
from django_jobs.worker.groups import kill_group, leave_group
from django_jobs.worker.ipc.channel import Channel
from django_jobs.worker.ipc.status_table import StatusTable

logger = logging.getLogger("django_jobs.worker")

_PROCESS_INDEX = struct.Struct("!I")


class ForkServer:
    """The supervisor's end. Its channel brings (process index, pid, exit code) for each executor that ends."""

    def __init__(self, config: WorkerConfig, status_table: StatusTable) -> None:
        ours, theirs = socket.socketpair()
        close_before_fork()
        sys.stdout.flush()
        sys.stderr.flush()
        gc.freeze()  # A collection would write to every page, and so unshare it.
        self.pid = os.fork()
        if self.pid == 0:
            ours.close()
            _run_and_exit(lambda: _Keeper(config, status_table, theirs).serve())
        theirs.close()
        self.channel = Channel(ours, blocking=False)

    def start(self, process_index: int, sockets: Sequence[socket.socket]) -> None:
        requests = self.channel.socket
        requests.settimeout(5)
        try:
            for sock in sockets:
                socket.send_fds(requests, [_PROCESS_INDEX.pack(process_index)], [sock.fileno()])
        finally:
            requests.setblocking(False)

    def close(self) -> None:
        with suppress(OSError):  # A process that the project forked may hold the socket too.
            self.channel.socket.shutdown(socket.SHUT_RDWR)
        self.channel.socket.close()
        # A project that ignores SIGCHLD has no children to wait for.
        with suppress(ChildProcessError, ProcessLookupError):
            os.kill(self.pid, signal.SIGCONT)
            os.waitpid(self.pid, 0)


def _run_and_exit(main: Callable[[], object]) -> NoReturn:
    """A forked child must never return into its parent's stack."""
    try:
        main()
    except BaseException:
        logger.exception("A process of this worker has failed.")
        os._exit(1)
    os._exit(0)


class _Keeper:
    def __init__(self, config: WorkerConfig, status_table: StatusTable, sock: socket.socket) -> None:
        self.config = config
        self.status_table = status_table
        self.channel = Channel(sock, blocking=True)
        self.process_indexes: dict[int, int] = {}  # By process id.
        self.arrived: list[socket.socket] = []
        self.selector = selectors.SelectSelector()
        self.alarm, self.alarm_trigger = socket.socketpair()

    def serve(self) -> None:
        # Outside the supervisor's group, it outlives a kill of that group and can end the executors.
        leave_group()
        self.alarm_trigger.setblocking(False)
        signal.set_wakeup_fd(self.alarm_trigger.fileno())
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        self.selector.register(self.alarm, selectors.EVENT_READ, self._reap)
        self.selector.register(self.channel.socket, selectors.EVENT_READ, self._take_request)
        while not self.channel.is_closed:
            for key, _ in self.selector.select():
                key.data()
        for pid in self.process_indexes:
            kill_group(pid)

    def _take_request(self) -> None:
        try:
            data, descriptors, _, _ = socket.recv_fds(self.channel.socket, _PROCESS_INDEX.size, 1)
        except OSError:
            data = b""
        if not data:
            self.channel.is_closed = True
            return
        self.arrived.append(socket.socket(fileno=descriptors[0]))
        if len(self.arrived) == 1 + self.config.threads:
            self._fork(*_PROCESS_INDEX.unpack(data))

    def _fork(self, process_index: int) -> None:
        pid = os.fork()
        if pid == 0:
            _run_and_exit(lambda: self._become_executor(process_index))
        self.process_indexes[pid] = process_index
        while self.arrived:
            self.arrived.pop().close()

    def _become_executor(self, process_index: int) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for sock in (self.channel.socket, self.alarm, self.alarm_trigger):
            sock.close()
        serve(self.config, self.status_table, process_index, self.arrived)
        atexit._run_exitfuncs()  # Logging and error trackers flush there.

    def _reap(self) -> None:
        self.alarm.recv(4096)
        while self.process_indexes:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            self.channel.send((self.process_indexes.pop(pid), pid, os.waitstatus_to_exitcode(status)))
