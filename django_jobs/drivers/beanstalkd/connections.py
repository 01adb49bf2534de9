"""Connections to beanstalkd that have deadlines and can pipeline."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import greenstalk

from django_jobs.exceptions import StoreUnavailable

Address = tuple[str, int] | str
Reply = tuple[list[bytes], bytes]  # The words of its first line, and its data.

# The number of commands in one write. Either the commands or their replies are short, so no buffer fills up.
PAGE = 250
_WITH_DATA = (b"RESERVED", b"OK", b"FOUND")


class Connection(greenstalk.Client[bytes]):
    def __init__(self, address: Address, timeout: float) -> None:
        self.socket = _connect(address, timeout)
        self.pid = os.getpid()
        super().__init__(self.socket, encoding=None)
        try:
            # Beanstalkd accepts two bytes more, but at a restart such a body makes it drop the rest of its binlog file.
            self.largest_body = self.stats()["max-job-size"] - 2
        except BaseException:
            self.close()
            raise

    def __del__(self) -> None:
        with suppress(AttributeError):  # It never connected.
            self.close()

    @property
    def is_usable(self) -> bool:
        """Whether this process opened the connection, and the server has not closed it."""
        if self.pid != os.getpid():
            return False
        timeout = self.socket.gettimeout()
        self.socket.settimeout(0)
        try:
            self.socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        finally:
            self.socket.settimeout(timeout)
        return False

    def pipeline(self, commands: Sequence[bytes]) -> Iterator[Reply]:
        """Yield a reply for each command. The caller must read them all."""
        readline, read = self._reader.readline, self._reader.read
        for start in range(0, len(commands), PAGE):
            page = commands[start : start + PAGE]
            self.socket.sendall(b"\r\n".join((*page, b"")))
            for _ in page:
                line = readline()
                if not (line.endswith(b"\r\n") and (words := line.split())):
                    raise ConnectionError("the server closed the connection")
                data = b""
                if words[0] in _WITH_DATA and len(data := read(size := int(words[-1]) + 2)) < size:
                    raise ConnectionError("the server closed the connection")
                yield words, data[:-2]


def _connect(address: Address, timeout: float) -> socket.socket:
    if isinstance(address, tuple):
        connection = socket.create_connection(address, timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(timeout)
    try:
        connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


class Pool:
    """Idle connections, for the commands that need no reservation."""

    def __init__(self, name: str, address: Address, timeout: float) -> None:
        self._name, self._address, self.timeout = name, address, timeout
        self._idle: list[Connection] = []

    def connect(self) -> Connection:
        with self.translate_errors():
            return Connection(self._address, self.timeout)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, greenstalk.Error) as error:
            reason = "it does not answer as beanstalkd does" if isinstance(error, greenstalk.Error) else error
            raise StoreUnavailable(f"Beanstalkd (connection {self._name!r}) failed: {reason}.") from error

    @contextmanager
    def borrow(self) -> Iterator[Connection]:
        connection = self._take()
        try:
            with self.translate_errors():
                yield connection
        except BaseException:
            connection.close()  # A reply may be half read.
            raise
        self._idle.append(connection)

    def _take(self) -> Connection:
        with suppress(IndexError):
            while not (connection := self._idle.pop()).is_usable:
                connection.close()
            return connection
        return self.connect()
