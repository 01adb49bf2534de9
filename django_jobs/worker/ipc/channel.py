import pickle
import socket
from typing import Any

_PREFIX = 4  # Each message starts with its length, in this many bytes.


class Channel:
    """Carries messages between two of a worker's processes. On a non-blocking socket, no method waits."""

    def __init__(self, sock: socket.socket, *, blocking: bool) -> None:
        sock.setblocking(blocking)
        self.socket = sock
        self.is_closed = False  # The other end has closed the socket.
        self.unsent = bytearray()
        self._received = bytearray()

    def send(self, message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self.unsent += len(data).to_bytes(_PREFIX) + data
        self.flush()

    def flush(self) -> None:
        try:
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent)]
        except BlockingIOError:
            return
        except OSError:
            self.unsent.clear()  # The other end has gone, which the next receive() will notice.

    def receive_within(self, timeout: float | None) -> list[Any]:
        """Receive on a blocking channel. Return nothing if the timeout passes."""
        self.socket.settimeout(timeout)
        try:
            return self.receive()
        finally:
            self.socket.settimeout(None)

    def receive(self) -> list[Any]:
        """Read once, and return the messages that are now complete."""
        try:
            data = self.socket.recv(1 << 16)
        except (BlockingIOError, TimeoutError):
            return []
        except OSError:
            data = b""
        self.is_closed = not data
        received = self._received
        received += data
        messages = []
        while len(received) >= (end := _PREFIX + int.from_bytes(received[:_PREFIX])):
            messages.append(pickle.loads(received[_PREFIX:end]))
            del received[:end]
        return messages

    def receive_the_rest(self) -> list[Any]:
        """Return every message that a dead process had sent."""
        messages = []
        while not self.is_closed:
            before = len(self._received)
            more = self.receive()
            if not more and len(self._received) == before:
                break
            messages += more
        return messages
