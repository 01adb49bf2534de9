"""Connections to beanstalkd that have deadlines and can pipeline."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import greenstalk

from django_jobs.exceptions import StoreUnavailable

Address = tuple[str, int] | str
Reply = tuple[list[bytes], bytes]  # The words of its first line, and its data.

# Commands in one write. Either they or their replies are short, so neither side fills the other's buffer.
PAGE = 250
_WITH_DATA = (b"RESERVED", b"OK", b"FOUND")


class Wire(greenstalk.Client[bytes]):
    def __init__(self, address: Address, timeout: float) -> None:
        self.socket = _connect(address, timeout)
        self.pid = os.getpid()
        super().__init__(self.socket, encoding=None)
        try:
            # With the binlog on, a larger body is accepted, and at a restart takes the rest of its file with it.
            self.largest_body = self.stats()["max-job-size"] - 2
        except BaseException:
            self.close()
            raise

    def __del__(self) -> None:
        with suppress(AttributeError):  # It never connected.
            self.close()

    @property
    def is_usable(self) -> bool:
        """Whether it is this process's own, and the server has not hung up."""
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
        """A reply for each command. The caller must read them all."""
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


class Wires:
    """Idle connections, for the commands that need no reservation."""

    def __init__(self, name: str, address: Address, timeout: float) -> None:
        self._name, self._address, self.timeout = name, address, timeout
        self._idle: list[Wire] = []

    def connect(self) -> Wire:
        with self.translate_errors():
            return Wire(self._address, self.timeout)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, greenstalk.Error) as error:
            reason = "it does not answer as beanstalkd does" if isinstance(error, greenstalk.Error) else error
            raise StoreUnavailable(f"Beanstalkd (connection {self._name!r}) failed: {reason}.") from error

    @contextmanager
    def borrow(self) -> Iterator[Wire]:
        wire = self._take()
        try:
            with self.translate_errors():
                yield wire
        except BaseException:
            wire.close()  # A reply may be half read.
            raise
        self._idle.append(wire)

    def _take(self) -> Wire:
        with suppress(IndexError):
            while not (wire := self._idle.pop()).is_usable:
                wire.close()
            return wire
        return self.connect()
