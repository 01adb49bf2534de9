import pickle
import socket
import struct
from typing import Any

_LENGTH = struct.Struct("!I")


class Channel:
    """Messages between two of a worker's own processes. On a non-blocking socket, nothing here ever waits."""

    def __init__(self, sock: socket.socket, *, blocking: bool) -> None:
        sock.setblocking(blocking)
        self.socket = sock
        self.is_closed = False  # By the other end.
        self.unsent = bytearray()
        self._received = bytearray()

    def send(self, message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self.unsent += _LENGTH.pack(len(data)) + data
        self.flush()

    def flush(self) -> None:
        try:
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent)]
        except BlockingIOError:
            return
        except OSError:
            self.unsent.clear()  # The reader learns that the other end has gone.

    def receive_within(self, timeout: float | None) -> list[Any]:
        """For a blocking channel. Raises TimeoutError."""
        self.socket.settimeout(timeout)
        try:
            return self.receive()
        finally:
            self.socket.settimeout(None)

    def receive(self) -> list[Any]:
        """The whole messages that one read completes."""
        try:
            data = self.socket.recv(1 << 16)
        except BlockingIOError:
            return []
        except TimeoutError:
            raise
        except OSError:
            data = b""
        self.is_closed = not data
        received = self._received
        received += data
        messages = []
        while len(received) >= _LENGTH.size and len(received) >= (
            end := _LENGTH.size + _LENGTH.unpack_from(received)[0]
        ):
            messages.append(pickle.loads(received[_LENGTH.size : end]))
            del received[:end]
        return messages

    def receive_the_rest(self) -> list[Any]:
        """All that a dead process had sent."""
        messages = []
        while not self.is_closed:
            before = len(self._received)
            more = self.receive()
            if not more and len(self._received) == before:
                break
            messages += more
        return messages
