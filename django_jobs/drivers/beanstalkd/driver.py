import math
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import greenstalk

from django_jobs import parsing
from django_jobs.conf import ConnectionSettings, read
from django_jobs.drivers.base import CLAIM_BYTES, Abilities, QueueStats, Waiting
from django_jobs.drivers.beanstalkd.wire import Address, Wire, Wires
from django_jobs.drivers.broker import frames
from django_jobs.drivers.broker.driver import Arrivals, BrokerDriver, Delivery, Posting
from django_jobs.exceptions import StoreUnavailable

_LOOK_EVERY = 0.02
_NORMAL = 65536  # Beanstalkd's priority for our 0. Lower goes first.
_JOB_STATS = re.compile(rb"pri: (\d+)\n.*?ttr: (\d+)\n.*?reserves: (\d+)\n.*?releases: (\d+)\n", re.DOTALL)
_TUBE_STATS = re.compile(rb"jobs-ready: (\d+)\n.*?jobs-reserved: (\d+)\n.*?jobs-delayed: (\d+)\n", re.DOTALL)
_REFUSALS = {b"DRAINING": "it is draining", b"OUT_OF_MEMORY": "its memory or its disk is full"}


def _address(value: object) -> Address:
    with suppress(ValueError):
        url = urlsplit(value if isinstance(value, str) else "")
        if url.scheme == "unix" and url.path and not url.netloc:
            return url.path
        is_bare = url.path in ("", "/") and not (url.query or "@" in url.netloc)
        if url.scheme in ("beanstalkd", "beanstalk") and url.hostname and is_bare:
            return url.hostname, url.port or 11300
    raise ValueError("like beanstalkd://host:11300 or unix:///path, with no password or tube")


class BeanstalkdDriver(BrokerDriver):
    """One connection holds every reservation, under a lock. A delivery's handle is that connection."""

    PARAMS = ("URL", "PREFIX", "TIMEOUT")
    abilities = Abilities(
        longest_delay=365 * 86400, shows_messages=False, rescues=False, outwaits_silence=False, survives_reconnect=False
    )

    def __init__(self, settings: ConnectionSettings) -> None:
        super().__init__(settings)
        params = {"URL": "beanstalkd://localhost:11300", "PREFIX": "django_jobs", "TIMEOUT": 3, **settings.params}
        self._prefix = read(f"{settings.label}['PREFIX']", params["PREFIX"], parsing.queue_name)
        timeout = read(f"{settings.label}['TIMEOUT']", params["TIMEOUT"], parsing.positive_seconds)
        address = read(f"{settings.label}['URL']", params["URL"], _address)
        self._wires = Wires(self.name, address, timeout)
        self.place = address, self._prefix
        # Another worker can have a job the moment its connection drops, so the first run must learn of it soon.
        self.renew_every = min(self.renew_every, 0.25)
        self._lock = threading.RLock()
        self._holder: Wire | None = None
        self._held: dict[int, Delivery] = {}

    def tube(self, queue: str) -> str:
        return f"{self._prefix}/{queue}".replace(":", ";")  # Beanstalkd forbids the one, and queue names the other.

    @contextmanager
    def _holding(self) -> Iterator[Wire]:
        with self._lock:
            if self._holder is None or not self._holder.is_usable:
                self._hang_up()
                self._holder = self._wires.connect()
                # Giving up on this connection gives up its jobs.
                self._holder.socket.settimeout(max(self._wires.timeout, self.lease))
            try:
                with self._wires.translate_errors():
                    yield self._holder
            except BaseException:
                self._hang_up()
                raise

    def _hang_up(self) -> None:
        if self._holder:
            self._holder.close()
        self._holder, self._held = None, {}

    def _ours(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        return [delivery for delivery in deliveries if self._held.get(delivery.id) is delivery]

    def largest_frame(self, queue: str) -> int:
        with self._wires.borrow() as wire:
            return wire.largest_body

    def send(self, queue: str, postings: Sequence[Posting]) -> None:
        commands = [b"use " + self.tube(queue).encode()]
        for posting in postings:
            frame = posting.frame.encode()
            numbers = _NORMAL - posting.priority, math.ceil(posting.delay), self.reservation, len(frame)
            commands.append(b"put %d %d %d %d\r\n%b" % (*numbers, frame))
        refusal = None
        with self._wires.borrow() as wire:
            replies = wire.pipeline(commands)
            next(replies)
            for posting, (words, _) in zip(postings, replies, strict=True):
                posting.is_sent = words[0] == b"INSERTED"
                refusal = refusal if posting.is_sent else words[0]
        if refusal:
            reason = _REFUSALS.get(refusal) or refusal.decode(errors="replace")
            raise StoreUnavailable(f"Beanstalkd (connection {self.name!r}) refused a job: {reason}.")

    def receive(self, queue: str, limit: int) -> Arrivals:
        with self._holding() as wire:
            if not (wanted := min(limit, self._counts(wire, [queue])[0].ready)):
                return Arrivals([])
            # One tube at a time, since across tubes beanstalkd goes by priority and age.
            tube = self.tube(queue).encode()
            before, after = [b"watch " + tube, b"ignore default"], [b"watch default", b"ignore " + tube]
            found: list[Delivery] = []
            room = CLAIM_BYTES
            while room > 0 and (count := min(wanted - len(found), max(1, CLAIM_BYTES // wire.largest_body))):
                replies = wire.pipeline([*before, *[b"reserve-with-timeout 0"] * count, *after])
                page = [
                    Delivery(queue, data.decode(errors="replace"), int(words[1]), wire)
                    for words, data in replies
                    if words[0] == b"RESERVED"
                ]
                found += page
                room -= sum(len(delivery.frame) + frames.unwrap(delivery.frame).size for delivery in page)
                if len(page) < count:
                    break
            self._held.update((delivery.id, delivery) for delivery in found)
            hasty = self._read_history(wire, found)
        if hasty:
            return self._put_again(queue, found, hasty)
        return Arrivals(found, 0 if room <= 0 else None)

    def _read_history(self, wire: Wire, deliveries: list[Delivery]) -> list[Delivery]:
        """Gives those that were put with a time-to-run that could end between two renewals."""
        hasty = []
        replies = wire.pipeline([b"stats-job %d" % delivery.id for delivery in deliveries])
        for delivery, (_, data) in zip(deliveries, replies, strict=True):
            if match := _JOB_STATS.search(data):
                priority, time_to_run, reserves, releases = map(int, match.groups())
                delivery.priority, delivery.is_repeat = _NORMAL - priority, reserves - releases > 1
                # A repeat stays, since its recorded starts go by its id.
                if time_to_run < self.lease and not delivery.is_repeat:
                    hasty.append(delivery)
        return hasty

    def _put_again(self, queue: str, found: list[Delivery], hasty: list[Delivery]) -> Arrivals:
        postings = [Posting(queue, delivery.frame, delivery.priority) for delivery in hasty]
        with suppress(StoreUnavailable):  # A draining server must still be drained.
            self.send(queue, postings)
        replaced = {delivery for delivery, posting in zip(hasty, postings, strict=True) if posting.is_sent}
        self.delete(list(replaced))
        return Arrivals([delivery for delivery in found if delivery not in replaced], 0)

    def extend(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        kept = set()
        with self._lock, suppress(StoreUnavailable):  # With the connection, the reservations are gone.
            if self._ours(deliveries):
                with self._holding() as wire:
                    ours = self._ours(deliveries)
                    replies = wire.pipeline([b"touch %d" % delivery.id for delivery in ours])
                    kept = {each for each, (words, _) in zip(ours, replies, strict=True) if words[0] == b"TOUCHED"}
        return [delivery for delivery in deliveries if delivery not in kept]

    def release(self, deliveries: Sequence[Delivery], delay: int = 0) -> None:
        with self._holding() as wire:
            ours = [self._held.pop(delivery.id) for delivery in self._ours(deliveries)]
            list(wire.pipeline([b"release %d %d %d" % (each.id, _NORMAL - each.priority, delay) for each in ours]))

    def postpone(self, deliveries: Sequence[Delivery]) -> None:
        self.release(deliveries, delay=min(5, self.reservation))

    def delete(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        with self._holding() as wire:
            # After a lost connection the job may still be waiting, or its id may now be another job's.
            strays = [each for each in deliveries if each.handle is not wire and each.id not in self._held]
            replies = wire.pipeline([b"peek %d" % delivery.id for delivery in strays])
            doomed = [each for each, (_, data) in zip(strays, replies, strict=True) if data == each.frame.encode()]
            doomed += [self._held.pop(delivery.id) for delivery in self._ours(deliveries)]
            replies = wire.pipeline([b"delete %d" % delivery.id for delivery in doomed])
            return [delivery for delivery, (words, _) in zip(doomed, replies, strict=True) if words[0] == b"DELETED"]

    def wait(self, queues: Sequence[str], timeout: float) -> bool:
        # A blocking reserve would take the job on a connection that cannot keep it.
        deadline = time.monotonic() + timeout
        with self._wires.borrow() as wire:
            while (left := deadline - time.monotonic()) > 0:
                time.sleep(min(left, _LOOK_EVERY))
                if any(counts.ready for counts in self._counts(wire, queues)):
                    return True
        return False

    def close(self) -> None:
        with self._lock:
            self._hang_up()

    def _counts(self, wire: Wire, queues: Sequence[str]) -> list[QueueStats]:
        replies = wire.pipeline([b"stats-tube " + self.tube(queue).encode() for queue in queues])
        matches = [_TUBE_STATS.search(data) for _, data in replies]  # An unused tube does not exist.
        return [QueueStats(*map(int, match.group(1, 3, 2))) if match else QueueStats() for match in matches]

    def stats(self, queue: str) -> QueueStats:
        with self._wires.borrow() as wire:
            return self._counts(wire, [queue])[0]

    def queues(self) -> list[str]:
        start = self.tube("")
        with self._wires.borrow() as wire:
            return sorted(tube[len(start) :].replace(";", ":") for tube in wire.tubes() if tube.startswith(start))

    def peek(self, queue: str) -> Iterator[str]:
        return self._peek(queue, b"peek-ready", b"peek-delayed")

    def waiting(self, queue: str, *, delayed: bool, skip: int, limit: int) -> list[Waiting]:
        heads = () if skip else self._peek(queue, b"peek-delayed" if delayed else b"peek-ready")
        return [Waiting("", body) for body in heads]

    def _peek(self, queue: str, *commands: bytes) -> Iterator[str]:
        with self._wires.borrow() as wire:
            replies = list(wire.pipeline([b"use " + self.tube(queue).encode(), *commands]))
        return (self.body_of(data.decode(errors="replace")) for words, data in replies if words[0] == b"FOUND")

    def clear(self, queue: str) -> int:
        return self.clear_showing(queue, len)

    def clear_showing(self, queue: str, show: Callable[[str], object]) -> int:
        count = 0
        with self._wires.borrow() as wire:
            wire.use(self.tube(queue))
            counts = self._counts(wire, [queue])[0]
            # Delayed jobs first, since they may become ready meanwhile. Bounded, since producers may go on.
            for peek in (wire.peek_delayed, wire.peek_ready):
                with suppress(greenstalk.NotFoundError):
                    for _ in range(counts.ready + counts.delayed):
                        job = peek()
                        with suppress(greenstalk.NotFoundError):  # A worker was quicker.
                            wire.delete(job)
                            show(self.body_of(frame := job.body.decode(errors="replace")))
                            self.forget([frame])
                            count += 1
        return count

    def risks(self) -> list[str]:
        with self._wires.borrow() as wire:
            stats = wire.stats()
        if stats["binlog-current-index"]:
            return []
        return ["Beanstalkd has no binlog, so a restart loses every job. Start it with: -b /var/lib/beanstalkd"]
