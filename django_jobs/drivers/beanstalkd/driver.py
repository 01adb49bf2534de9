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
from django_jobs.core.risks import Risk
from django_jobs.drivers.base import CLAIM_BYTES, Abilities, Claim, Message, QueueStats, Waiting
from django_jobs.drivers.beanstalkd.connections import Address, Connection, Pool
from django_jobs.drivers.broker import frames
from django_jobs.drivers.broker.driver import Arrivals, BrokerDriver, Delivery, Posting
from django_jobs.exceptions import StoreUnavailable

_POLL_EVERY = 0.02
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
        self._pool = Pool(self.name, address, timeout)
        self.place = address, self._prefix
        # Another worker can reserve a job as soon as this connection drops, so renew often to notice a drop.
        self.renew_every = min(self.renew_every, 0.25)
        self._lock = threading.RLock()
        self._reserver: Connection | None = None
        self._reserved: dict[int, Delivery] = {}

    def tube(self, queue: str) -> str:
        return f"{self._prefix}/{queue}".replace(":", ";")  # A tube name cannot have ':', nor a queue name ';'.

    @contextmanager
    def _reserving(self) -> Iterator[Connection]:
        with self._lock:
            if self._reserver is None or not self._reserver.is_usable:
                self._disconnect()
                self._reserver = self._pool.connect()
                # Use a long timeout, because closing this connection releases its jobs.
                self._reserver.socket.settimeout(max(self._pool.timeout, self.lease))
            try:
                with self._pool.translate_errors():
                    yield self._reserver
            except BaseException:
                self._disconnect()
                raise

    def _disconnect(self) -> None:
        if self._reserver:
            self._reserver.close()
        self._reserver, self._reserved = None, {}

    def _ours(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        return [delivery for delivery in deliveries if self._reserved.get(delivery.id) is delivery]

    def largest_frame(self, queue: str) -> int:
        with self._pool.borrow() as connection:
            return connection.largest_body

    def send(self, queue: str, postings: Sequence[Posting]) -> None:
        commands = [b"use " + self.tube(queue).encode()]
        for posting in postings:
            frame = posting.frame.encode()
            numbers = _NORMAL - posting.priority, math.ceil(posting.delay), self.reservation, len(frame)
            commands.append(b"put %d %d %d %d\r\n%b" % (*numbers, frame))
        refusal = None
        with self._pool.borrow() as connection:
            replies = connection.pipeline(commands)
            next(replies)
            for posting, (words, _) in zip(postings, replies, strict=True):
                posting.is_sent = words[0] == b"INSERTED"
                refusal = refusal if posting.is_sent else words[0]
        if refusal:
            reason = _REFUSALS.get(refusal) or refusal.decode(errors="replace")
            raise StoreUnavailable(f"Beanstalkd (connection {self.name!r}) refused a job: {reason}.")

    def exchange(self, finished: Sequence[Message], queues: Sequence[str], limit: int) -> Claim:
        if limit and len(queues) > 1:  # Skip the empty queues, which would cost a round trip each.
            queues = [queue for queue, stats in self.stats_many(queues).items() if stats.ready]
        return super().exchange(finished, queues, limit)

    def receive(self, queue: str, limit: int) -> Arrivals:
        with self._reserving() as connection:
            if not (wanted := min(limit, self._counts(connection, [queue])[0].ready)):
                return Arrivals([])
            # One tube at a time, since across tubes beanstalkd goes by priority and age.
            tube = self.tube(queue).encode()
            before, after = [b"watch " + tube, b"ignore default"], [b"watch default", b"ignore " + tube]
            found: list[Delivery] = []
            room = CLAIM_BYTES
            while room > 0 and (count := min(wanted - len(found), max(1, CLAIM_BYTES // connection.largest_body))):
                replies = connection.pipeline([*before, *[b"reserve-with-timeout 0"] * count, *after])
                page = [
                    Delivery(queue, data.decode(errors="replace"), int(words[1]), connection)
                    for words, data in replies
                    if words[0] == b"RESERVED"
                ]
                found += page
                room -= sum(len(delivery.frame) + frames.unwrap(delivery.frame).size for delivery in page)
                if len(page) < count:
                    break
            self._reserved.update((delivery.id, delivery) for delivery in found)
            short_ttr = self._read_job_stats(connection, found)
        if short_ttr:
            return self._put_again(queue, found, short_ttr)
        return Arrivals(found, 0 if room <= 0 else None)

    def _read_job_stats(self, connection: Connection, deliveries: list[Delivery]) -> list[Delivery]:
        """Set each delivery's priority and is_repeat. Returns those whose time-to-run is too short for a lease."""
        short_ttr = []
        replies = connection.pipeline([b"stats-job %d" % delivery.id for delivery in deliveries])
        for delivery, (_, data) in zip(deliveries, replies, strict=True):
            if match := _JOB_STATS.search(data):
                priority, time_to_run, reserves, releases = map(int, match.groups())
                delivery.priority, delivery.is_repeat = _NORMAL - priority, reserves - releases > 1
                # A repeat is not replaced, because its recorded starts are stored under its id.
                if time_to_run < self.lease and not delivery.is_repeat:
                    short_ttr.append(delivery)
        return short_ttr

    def _put_again(self, queue: str, found: list[Delivery], short_ttr: list[Delivery]) -> Arrivals:
        postings = [Posting(queue, delivery.frame, delivery.priority) for delivery in short_ttr]
        with suppress(StoreUnavailable):  # A draining server must still be drained.
            self.send(queue, postings)
        replaced = {delivery for delivery, posting in zip(short_ttr, postings, strict=True) if posting.is_sent}
        self.delete(list(replaced))
        return Arrivals([delivery for delivery in found if delivery not in replaced], 0)

    def extend(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        kept = set()
        with self._lock, suppress(StoreUnavailable):  # If the connection fails, the reservations are lost.
            if self._ours(deliveries):
                with self._reserving() as connection:
                    ours = self._ours(deliveries)
                    replies = connection.pipeline([b"touch %d" % delivery.id for delivery in ours])
                    kept = {each for each, (words, _) in zip(ours, replies, strict=True) if words[0] == b"TOUCHED"}
        return [delivery for delivery in deliveries if delivery not in kept]

    def release(self, deliveries: Sequence[Delivery], delay: int = 0) -> None:
        with self._reserving() as connection:
            ours = [self._reserved.pop(delivery.id) for delivery in self._ours(deliveries)]
            list(
                connection.pipeline([b"release %d %d %d" % (each.id, _NORMAL - each.priority, delay) for each in ours])
            )

    def postpone(self, deliveries: Sequence[Delivery]) -> None:
        self.release(deliveries, delay=min(5, self.reservation))

    def delete(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        with self._reserving() as connection:
            # After a lost connection the job may still be waiting, or its id may now be another job's.
            orphans = [each for each in deliveries if each.handle is not connection and each.id not in self._reserved]
            replies = connection.pipeline([b"peek %d" % delivery.id for delivery in orphans])
            to_delete = [each for each, (_, data) in zip(orphans, replies, strict=True) if data == each.frame.encode()]
            to_delete += [self._reserved.pop(delivery.id) for delivery in self._ours(deliveries)]
            replies = connection.pipeline([b"delete %d" % delivery.id for delivery in to_delete])
            return [delivery for delivery, (words, _) in zip(to_delete, replies, strict=True) if words[0] == b"DELETED"]

    def wait(self, queues: Sequence[str], timeout: float) -> bool:
        # This polls, because a blocking reserve would reserve the job on the wrong connection.
        deadline = time.monotonic() + timeout
        with self._pool.borrow() as connection:
            while (left := deadline - time.monotonic()) > 0:
                time.sleep(min(left, _POLL_EVERY))
                if any(counts.ready for counts in self._counts(connection, queues)):
                    return True
        return False

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _counts(self, connection: Connection, queues: Sequence[str]) -> list[QueueStats]:
        replies = connection.pipeline([b"stats-tube " + self.tube(queue).encode() for queue in queues])
        matches = [_TUBE_STATS.search(data) for _, data in replies]  # An unused tube does not exist.
        return [QueueStats(*map(int, match.group(1, 3, 2))) if match else QueueStats() for match in matches]

    def stats(self, queue: str) -> QueueStats:
        return self.stats_many([queue])[queue]

    def stats_many(self, queues: Sequence[str], cap: int | None = None) -> dict[str, QueueStats]:
        with self._pool.borrow() as connection:
            return dict(zip(queues, self._counts(connection, queues), strict=True))

    def queues(self) -> list[str]:
        start = self.tube("")
        with self._pool.borrow() as connection:
            return sorted(tube[len(start) :].replace(";", ":") for tube in connection.tubes() if tube.startswith(start))

    def peek(self, queue: str) -> Iterator[str]:
        return iter(self.oldest([queue])[queue])

    def oldest(self, queues: Sequence[str]) -> dict[str, list[str]]:
        return self._peek(queues, b"peek-ready", b"peek-delayed")

    def waiting(self, queue: str, *, delayed: bool, skip: int, limit: int) -> list[Waiting]:
        bodies = [] if skip else self._peek([queue], b"peek-delayed" if delayed else b"peek-ready")[queue]
        return [Waiting("", body) for body in bodies]

    def _peek(self, queues: Sequence[str], *peeks: bytes) -> dict[str, list[str]]:
        commands = [(queue, command) for queue in queues for command in (b"use " + self.tube(queue).encode(), *peeks)]
        with self._pool.borrow() as connection:
            replies = list(connection.pipeline([command for _, command in commands]))
        bodies: dict[str, list[str]] = {queue: [] for queue in queues}
        for (queue, _), (words, data) in zip(commands, replies, strict=True):
            if words[0] == b"FOUND":
                bodies[queue].append(self.body_of(data.decode(errors="replace")))
        return bodies

    def clear(self, queue: str) -> int:
        return self.clear_showing(queue, len)

    def clear_showing(self, queue: str, show: Callable[[str], object]) -> int:
        count = 0
        with self._pool.borrow() as connection:
            connection.use(self.tube(queue))
            counts = self._counts(connection, [queue])[0]
            # Delayed jobs go first, since they may become ready. The loop is bounded, since producers may keep adding.
            for peek in (connection.peek_delayed, connection.peek_ready):
                with suppress(greenstalk.NotFoundError):
                    for _ in range(counts.ready + counts.delayed):
                        job = peek()
                        with suppress(greenstalk.NotFoundError):  # A worker was quicker.
                            connection.delete(job)
                            show(self.body_of(frame := job.body.decode(errors="replace")))
                            self.forget([frame])
                            count += 1
        return count

    def risks(self) -> list[str]:
        with self._pool.borrow() as connection:
            stats = connection.stats()
        if stats["binlog-current-index"]:
            return []
        text = "Beanstalkd has no binlog, so a restart loses every job. Start it with '-b /var/lib/beanstalkd'."
        return [Risk("beanstalkd-binlog", text)]
