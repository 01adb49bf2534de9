"""The supervisor's handle on its fork server, the single-threaded process that forks executors."""

import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from django_jobs.private_apis import interpreter_flags
from django_jobs.worker.exiting import flush
from django_jobs.worker.ipc.channel import Channel
from django_jobs.worker.ipc.status_table import StatusTable, anonymous_file
from django_jobs.worker.launching.forking import REQUEST, SOCKETS_PER_REQUEST, run_copied_server
from django_jobs.worker.launching.preloading import shareable_modules
from django_jobs.worker.launching.startup import Startup

_CLEAN_SERVER = f"import sys; sys.path[:] = sys.argv[4:]; from {__package__} import forking; forking.run_clean_server()"
# A request waits only when hundreds of others are unread, as when a large pool starts.
_REQUEST_TIMEOUT = 30


class ForkServer:
    """The server's channel delivers an Exit for each executor that ends."""

    def __init__(self, pid: int, sock: socket.socket, wait: Callable[[], object]) -> None:
        self.channel = Channel(sock, blocking=False)
        self._pid = pid
        self._wait = wait

    @classmethod
    def start_clean(cls, startup: Startup, status_table: StatusTable) -> "ForkServer":
        """Start a new interpreter that imports libraries only. Each of its executors loads the project."""
        ours, theirs = socket.socketpair()
        with theirs, anonymous_file() as instructions:
            pickle.dump((startup, shareable_modules()), instructions)
            instructions.seek(0)
            descriptors = (theirs.fileno(), status_table.file.fileno(), instructions.fileno())
            command = [sys.executable, *interpreter_flags(), "-c", _CLEAN_SERVER, *map(str, (*descriptors, *sys.path))]
            process = subprocess.Popen(command, pass_fds=descriptors, process_group=0)
        return cls(process.pid, ours, process.wait)

    @classmethod
    def copy_this_process(cls, startup: Startup, status_table: StatusTable) -> "ForkServer":
        """Fork the supervisor, so that executors share the project that it has loaded."""
        ours, theirs = socket.socketpair()
        flush(sys.stdout, sys.stderr)
        gc.freeze()  # A garbage collection would write to every page, and the pages would no longer be shared.
        pid = os.fork()
        if pid == 0:
            ours.close()
            run_copied_server(startup, status_table, theirs)
        theirs.close()
        return cls(pid, ours, partial(os.waitpid, pid, 0))

    def request_executor(self, process_index: int, sockets: Sequence[socket.socket]) -> None:
        descriptors = [sock.fileno() for sock in sockets]
        requests = self.channel.socket
        requests.settimeout(_REQUEST_TIMEOUT)
        try:
            for start in range(0, len(descriptors), SOCKETS_PER_REQUEST):
                some = descriptors[start : start + SOCKETS_PER_REQUEST]
                socket.send_fds(requests, [REQUEST.pack(process_index)], some)
        except OSError:
            self.kill()  # It may have half of this request, which would corrupt the next one.
            raise
        finally:
            requests.setblocking(False)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGKILL)

    def close(self) -> None:
        """End the server, which first kills the executors that are left."""
        with suppress(OSError):  # close() is not enough if a process that the project forked holds the socket too.
            self.channel.socket.shutdown(socket.SHUT_RDWR)
        self.channel.socket.close()
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGCONT)
        with suppress(ChildProcessError):  # It has been reaped already if the project ignores SIGCHLD.
            self._wait()
