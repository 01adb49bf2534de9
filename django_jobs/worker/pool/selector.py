import selectors
import socket
import threading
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
        self._desk = threading.Lock()  # The main thread has it, except while it waits.
        self._desk.acquire()

    def wake(self) -> None:
        """From any thread."""
        with suppress(OSError):  # Full, so it is ringing already.
            self.wake_writer.send(b"\0")

    def stand_in(self, work: Callable[[], object]) -> None:
        """From another thread, do some of the main thread's work if that is waiting, since waking it takes longer."""
        if self._desk.acquire(blocking=False):
            try:
                work()
            finally:
                self._desk.release()
        self.wake()

    def listen(self, channel: Channel, on_message: Callable[[Any], object]) -> None:
        self._selector.register(channel.socket, selectors.EVENT_READ, (channel, on_message))

    def send(self, channel: Channel, message: object) -> None:
        channel.send(message)
        if channel.unsent:
            self._watch(channel)

    def drop(self, channel: Channel) -> None:
        with suppress(KeyError, ValueError):
            self._selector.unregister(channel.socket)

    def wait(self, timeout: float) -> None:
        self._desk.release()
        try:
            ready = self._selector.select(timeout)
        finally:
            self._desk.acquire()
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

    def _watch(self, channel: Channel) -> None:
        with suppress(KeyError):
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if channel.unsent else 0)
            self._selector.modify(channel.socket, events, self._selector.get_key(channel.socket).data)

    def close(self) -> None:
        self._selector.close()
        self._wake_reader.close()
        self.wake_writer.close()
