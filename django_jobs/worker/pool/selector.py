import selectors
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django_jobs.worker.ipc.channel import Channel


class Selector:
    """The one place where the supervisor's main thread waits: for channels, other threads and signals."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._wake_reader, self.wake_writer = socket.socketpair()
        self._wake_reader.setblocking(False)
        self.wake_writer.setblocking(False)
        self._selector.register(self._wake_reader, selectors.EVENT_READ)

    def wake(self) -> None:
        """End the present or the next wait(). Any thread may call this."""
        with suppress(OSError):  # If the socket is full, a wake-up is already pending.
            self.wake_writer.send(b"\0")

    def listen(self, channel: Channel, on_message: Callable[[Any], object]) -> None:
        self._selector.register(channel.socket, selectors.EVENT_READ, (channel, on_message))

    def send(self, channel: Channel, message: object) -> None:
        channel.send(message)
        if channel.unsent:
            self._watch(channel)

    def drop(self, channel: Channel) -> None:
        with suppress(KeyError, ValueError):
            self._selector.unregister(channel.socket)

    def wait(self, timeout: float) -> bool:
        """Wait, and pass each message to its listener. Return whether the only event was a call to wake()."""
        ready = self._selector.select(timeout)
        for key, events in ready:
            if key.data is None:
                self._wake_reader.recv(4096)
                continue
            channel, on_message = key.data
            if events & selectors.EVENT_WRITE:
                channel.flush()
                self._watch(channel)
            for message in channel.receive():
                on_message(message)
            if channel.is_closed:
                self.drop(channel)
        return len(ready) == 1 and ready[0][0].data is None

    def _watch(self, channel: Channel) -> None:
        with suppress(KeyError):
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if channel.unsent else 0)
            self._selector.modify(channel.socket, events, self._selector.get_key(channel.socket).data)

    def close(self) -> None:
        self._selector.close()
        self._wake_reader.close()
        self.wake_writer.close()
