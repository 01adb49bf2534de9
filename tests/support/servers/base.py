import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

HOST = "127.0.0.1"
_PORTS = iter(range(20_000, 32_000))  # Below those that the kernel gives out.


class ServerMissing(RuntimeError):
    """A server's program is not installed."""


@cache
def _port_locks():
    return os.open(Path(tempfile.gettempdir(), f"django-jobs-ports-{os.getuid()}"), os.O_CREAT | os.O_RDWR, 0o600)


def free_port():
    """One that stays this process's while nothing listens on it: no other test takes it, and nor does the kernel."""
    import fcntl  # Sample jobs import this module, also where a test hides the Unix-only ones.

    for port in _PORTS:
        with contextlib.suppress(OSError), socket.socket() as probe:
            fcntl.lockf(_port_locks(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            probe.bind((HOST, port))
            return port
    raise RuntimeError("No port is free.")


def wait_until(condition, timeout=30, message=None, interval=0.01):
    """Return the first true value of `condition()`, or raise TimeoutError."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{message or f'{condition!r} never held'} (waited {timeout} s)")
        time.sleep(interval)
    return value


def process_tree(pid):
    """The ids of a process and its descendants, whatever their process groups."""
    table = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=True)
    parents = dict(map(int, row.split()) for row in table.stdout.splitlines())
    tree = [pid]
    for member in tree:
        tree.extend(child for child, parent in parents.items() if parent == member)
    return tree


def kill_tree(pid):
    """SIGKILL a child of this process and all its descendants."""
    os.kill(pid, signal.SIGSTOP)  # So that it forks nothing after the listing.
    for member in process_tree(pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(member, signal.SIGKILL)


class Server:
    """A server on a free loopback port, with its data in a temporary directory.

    Keyword arguments are server settings. The port and the data last until `close()`.
    """

    package: str
    stop_signal = signal.SIGTERM
    account = None  # For a server that refuses to run as root.

    def __init__(self, **settings):
        self.settings = settings
        self.port = free_port()
        self.directory = None
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info):
        self.close()

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def run_as(self):
        if self.account is None or os.geteuid() != 0:
            return {}
        try:
            account = pwd.getpwnam(self.account)
        except KeyError:
            account = pwd.getpwnam("nobody")
        return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}

    def start(self):
        if self.running:
            return
        if self.directory is None:
            self.directory = Path(tempfile.mkdtemp(prefix=f"jobs-{self.package}-"))
            if account := self.run_as:
                os.chown(self.directory, account["user"], account["group"])
            self.initialize()
        with (self.directory / "server.log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command(),
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self.run_as,
            )
        wait_until(lambda: not self.running or self.ready(), 60, f"{self.package} did not become ready")
        if not self.running:
            raise RuntimeError(f"{self.package} exited:\n{(self.directory / 'server.log').read_text()}")

    def stop(self):
        """Shut down in good order."""
        if self.running:
            self.process.send_signal(self.stop_signal)
            try:
                self.process.wait(30)
            except subprocess.TimeoutExpired:
                self.kill()

    def kill(self):
        """SIGKILL every process of the server, as a crash would."""
        if self.running:
            kill_tree(self.process.pid)
            self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def lose_data(self):
        """Crash, and start again with no data."""
        self.kill()
        shutil.rmtree(self.directory)
        self.directory = None
        self.start()

    def close(self):
        self.stop()
        if self.directory is not None:
            shutil.rmtree(self.directory, ignore_errors=True)
            self.directory = None

    def program(self, name):
        if path := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
            return path
        raise ServerMissing(f"{name} was not found. Install it with: apt-get install {self.package}")

    def initialize(self):
        """Prepare the new, empty directory."""

    def command(self):
        raise NotImplementedError

    def ready(self):
        raise NotImplementedError

    def _run(self, name, *arguments):
        command = [self.program(name), *arguments]
        result = subprocess.run(command, cwd=self.directory, capture_output=True, text=True, **self.run_as)
        if result.returncode:
            raise RuntimeError(f"{name} failed:\n{result.stderr}")
