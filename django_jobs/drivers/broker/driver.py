"""The base class for brokers that cannot edit a message, and that limit a message's size and delay."""

import logging
import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from itertools import compress
from typing import Any, NamedTuple, TypeVar

from django_jobs.conf import ConnectionSettings
from django_jobs.core.envelope import ISOLATED_HEAD, fair_key
from django_jobs.db.access import get_dialect
from django_jobs.drivers.base import CLAIM_BYTES, Claim, Driver, Message, Outgoing, PartlyPushed, Return
from django_jobs.drivers.broker import attachments, frames
from django_jobs.drivers.database.driver import DatabaseDriver
from django_jobs.exceptions import StoreUnavailable

logger = logging.getLogger("django_jobs.worker")


@dataclass(slots=True, eq=False)
class Posting:
    """A message to send. Its `frame` is the text that the broker stores: see frames.py."""

    queue: str
    frame: str
    priority: int = 0
    delay: float = 0.0
    is_sent: bool = False
    fair_key: str = ""


@dataclass(slots=True, eq=False)
class Delivery:
    """A message that the broker has reserved for this process. It serves as the receipt of a Message."""

    queue: str
    frame: str
    id: Any  # The same at every delivery of this message.
    handle: Any  # For the subclass's use.
    is_repeat: bool = False  # An earlier reservation ended without release().
    priority: int = 0
    expires_at: float = math.inf
    # BrokerDriver maintains the fields below.
    has_starts: bool = False  # The database has a count of its starts.
    was_started: bool = False  # A start was recorded during this reservation.
    is_copied: bool = False  # Its replacement has been stored.
    is_settled: bool = False  # It has been deleted or released.


class Arrivals(NamedTuple):
    deliveries: list[Delivery]
    more_in: float | None = None  # Seconds until the queue may have more. None if it is empty.


Queued = TypeVar("Queued", Posting, Delivery)


def by_queue(items: Iterable[Queued]) -> dict[str, list[Queued]]:
    groups: dict[str, list[Queued]] = defaultdict(list)
    for item in items:
        groups[item.queue].append(item)
    return groups


def _copy_of(back: Return) -> Outgoing:
    message = back.message
    body = message.body if back.body is None else back.body
    return Outgoing(message.queue, body, message.receipt.priority, back.delay)


def _mark_copied(returns: Iterable[Return]) -> None:
    for back in returns:
        back.message.receipt.is_copied = True


class BrokerDriver(Driver):
    """A subclass moves printable ASCII text. This class keeps long delays, large bodies and starts in the database."""

    def __init__(self, settings: ConnectionSettings) -> None:
        super().__init__(settings)
        # As long as the other drivers take to rescue a job, so that a late renewal still counts.
        self.reservation = math.ceil(1.5 * self.lease)
        self._outbox = DatabaseDriver(ConnectionSettings(self.name, "database", settings.queue, {}, {}))

    @abstractmethod
    def largest_frame(self, queue: str) -> int:
        """Return the length of the longest text that the broker accepts."""

    @abstractmethod
    def send(self, queue: str, postings: Sequence[Posting]) -> None:
        """Set `is_sent` on each that the broker confirms, and raise unless that is all of them."""

    @abstractmethod
    def receive(self, queue: str, limit: int) -> Arrivals:
        """Reserve up to `limit` messages, for `self.reservation` seconds."""

    @abstractmethod
    def extend(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        """Restart the reservations, and return the deliveries whose reservations were lost."""

    @abstractmethod
    def release(self, deliveries: Sequence[Delivery]) -> None:
        """Make the messages that are still reserved ready again, without turning them into repeats."""

    @abstractmethod
    def postpone(self, deliveries: Sequence[Delivery]) -> None:
        """Have the messages delivered again after a few seconds, so that others go first."""

    @abstractmethod
    def delete(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        """Delete the messages that no other worker has reserved, and return those deliveries."""

    def push(self, messages: Sequence[Outgoing]) -> None:
        self._send_all(messages, [None] * len(messages))

    def _send_all(self, messages: Sequence[Outgoing], starts: Sequence[int | None]) -> None:
        postings = [
            Posting(queue, frames.wrap(body, count), priority, delay, fair_key=fair_key(body))
            for (queue, body, priority, delay), count in zip(messages, starts, strict=True)
        ]
        try:
            self._divert_to_outbox(dict(zip(postings, messages, strict=True)))
            for queue, group in by_queue(each for each in postings if not each.is_sent).items():
                self._send_to_queue(queue, group)
        except StoreUnavailable as error:
            if any(posting.is_sent for posting in postings):
                raise PartlyPushed(str(error), [posting.is_sent for posting in postings]) from error
            raise

    def _divert_to_outbox(self, messages: dict[Posting, Outgoing]) -> None:
        """Write the messages that cannot go to the broker yet to the outbox, and mark them as sent."""
        longest = self.abilities.longest_delay
        diverted = [posting for posting in messages if posting.delay > longest]
        if self._is_in_transaction():
            # A large body goes in the database, and must be committed before the broker has its reference.
            largest = {queue: self.largest_frame(queue) for queue in {posting.queue for posting in messages}}
            diverted += [each for each in messages if each.delay <= longest and len(each.frame) > largest[each.queue]]
        if diverted:
            self._outbox.insert([messages[posting] for posting in diverted], ready_early=longest)
        for posting in diverted:
            posting.is_sent = True

    @staticmethod
    def _is_in_transaction() -> bool:
        connection = get_dialect().connection
        return not (connection.autocommit if connection.connection else connection.settings_dict["AUTOCOMMIT"])

    def _send_to_queue(self, queue: str, postings: Sequence[Posting]) -> None:
        largest = self.largest_frame(queue)
        stored: dict[Posting, str] = {}
        try:
            for posting in postings:
                if (size := len(posting.frame)) > largest:
                    # A copy gets a row of its own, so deleting one message never takes another's body.
                    stored[posting] = attachments.store_body(self.name, queue, posting.frame)
                    posting.frame = frames.refer(stored[posting], size)
            self.send(queue, postings)
        except StoreUnavailable:
            # The caller will send these again. If one did arrive, its empty body marks it as a duplicate.
            with suppress(StoreUnavailable):
                attachments.empty([key for posting, key in stored.items() if not posting.is_sent])
            raise

    def exchange(self, finished: Sequence[Message], queues: Sequence[str], limit: int) -> Claim:
        self.discard([message.receipt for message in finished if not message.receipt.is_settled])
        claimed: list[Message] = []
        for queue in queues:
            if len(claimed) >= limit:
                break
            try:
                deliveries, more_in = self.receive(queue, limit - len(claimed))
                messages = self._to_messages(deliveries)
            except StoreUnavailable:
                if claimed:
                    return Claim(claimed, 0)  # These are already reserved. The next claim raises the error.
                raise
            claimed += messages
            if len(messages) < len(deliveries):
                return Claim(claimed, 0)
            if more_in is not None:
                return Claim(claimed, more_in)
        return Claim(claimed)

    def _to_messages(self, deliveries: Sequence[Delivery]) -> list[Message]:
        messages: list[Message] = []
        wanted: dict[Message, tuple[str | None, str | None]] = {}  # The keys of its body and of its starts.
        room = CLAIM_BYTES
        for position, delivery in enumerate(deliveries):
            if room <= 0:
                self.release(deliveries[position:])
                break
            body, starts, reference, size = frames.unwrap(delivery.frame)
            room -= size
            messages.append(Message(delivery.queue, body, delivery, starts or 0 if delivery.is_repeat else starts))
            # A broker that has restarted may not report a repeat, so look up the starts of every isolated job.
            if reference or messages[-1].starts is not None or body.startswith(ISOLATED_HEAD):
                wanted[messages[-1]] = reference, self._starts_key(delivery)
        unusable = self._attach(wanted) if wanted else ()
        return [message for message in messages if message not in unusable]

    def _attach(self, wanted: dict[Message, tuple[str | None, str | None]]) -> set[Message]:
        """Load the messages' bodies and starts from the database. Returns the messages that must not run now."""
        try:
            rows = attachments.read([key for keys in wanted.values() for key in keys if key])
        except StoreUnavailable as error:
            logger.warning("%d jobs wait for the database. %s", len(wanted), error)
            get_dialect().connection.close()
            self.postpone([message.receipt for message in wanted])
            return set(wanted)
        duplicates = set()
        for message, (reference, starts_key) in wanted.items():
            if reference in rows:
                if not rows[reference].body:
                    duplicates.add(message)
                stored = frames.unwrap(rows[reference].body)
                message.body = stored.body
                message.starts = message.starts if stored.starts is None else stored.starts
            if starts_key in rows:
                message.starts, message.receipt.has_starts = rows[starts_key].starts, True
        self.discard([message.receipt for message in duplicates])
        return duplicates

    @staticmethod
    def body_of(frame: str) -> str:
        body, _, reference, _ = frames.unwrap(frame)
        row = attachments.read([reference]).get(reference) if reference else None
        return frames.unwrap(row.body).body if row else body

    def _starts_key(self, delivery: Delivery) -> str:
        # The frame is part of the key, because a broker that has lost its data reuses its ids.
        return sha256(f"{self.name} {delivery.queue} {delivery.id} {delivery.frame}".encode()).hexdigest()

    def discard(self, deliveries: Sequence[Delivery]) -> None:
        """Delete the messages and their attachments."""
        deleted = self.delete(deliveries) if deliveries else []
        for delivery in deliveries:
            delivery.is_settled = True
        self.forget([delivery.frame for delivery in deleted], [each for each in deleted if each.has_starts])

    def forget(self, deleted_frames: Iterable[str], with_starts: Sequence[Delivery] = ()) -> None:
        """Remove the attachments of messages that have been deleted."""
        try:
            attachments.empty(frames.references(deleted_frames))
            attachments.delete([self._starts_key(delivery) for delivery in with_starts])
        except StoreUnavailable:
            get_dialect().connection.close()  # The rows are left to prune().

    def put_back(self, returns: Sequence[Return]) -> None:
        unchanged: list[Delivery] = []
        changed: dict[Delivery, Return] = {}
        for back in returns:
            delivery = back.message.receipt
            if delivery.is_settled:
                continue
            if back.body is None and not (back.delay or delivery.was_started) and back.starts == back.message.starts:
                unchanged.append(delivery)
            else:
                changed[delivery] = back
        if unchanged:
            self.release(unchanged)
        for delivery in unchanged:
            delivery.is_settled = True
        if uncopied := [delivery for delivery in changed if not delivery.is_copied]:
            lost = self.extend(uncopied)
            self._copy([changed[delivery] for delivery in uncopied if delivery not in lost])
        self.discard([delivery for delivery in changed if delivery.is_copied])

    def _copy(self, returns: Sequence[Return]) -> None:
        """Send a copy of each message. Marks it once the copy is stored, so that a retry sends no second copy."""
        try:
            self._send_all(
                list(map(_copy_of, returns)), [back.starts if back.body is None else None for back in returns]
            )
        except StoreUnavailable as error:
            if isinstance(error, PartlyPushed):
                _mark_copied(compress(returns, error.stored))
            self._put_back_without_broker([back for back in returns if not back.message.receipt.is_copied])
            logger.warning("Jobs wait in the outbox until a worker can relay them. %s", error)
        else:
            _mark_copied(returns)

    def _put_back_without_broker(self, returns: Sequence[Return]) -> None:
        """Use the outbox if the broker is full or draining, so that the worker can keep emptying the broker."""
        # The outbox would forget a job's crashes, so a job that has crashed stays in the broker.
        for back in returns:
            if back.body is None and back.starts:
                delivery = back.message.receipt
                attachments.record_starts(self.name, delivery.queue, self._starts_key(delivery), back.starts)
                self.postpone([delivery])
                delivery.is_settled = True
        if rest := [back for back in returns if not back.message.receipt.is_settled]:
            self._outbox.insert(list(map(_copy_of, rest)), ready_early=self.abilities.longest_delay)
        _mark_copied(rest)

    def renew(self, messages: Sequence[Message], *, starting: bool = False) -> list[Message]:
        lost = set(self.extend([message.receipt for message in messages if not message.receipt.is_settled]))
        for message in messages if starting else ():
            if (delivery := message.receipt) not in lost:
                delivery.has_starts = delivery.was_started = True
                key = self._starts_key(delivery)
                attachments.record_starts(self.name, message.queue, key, (message.starts or 0) + 1)
        return [message for message in messages if message.receipt in lost]

    def prune(self, queues: Sequence[str]) -> int:
        keys = list(attachments.old_keys(self.name, queues, with_bodies=False))
        bodies = attachments.old_keys(self.name, queues, with_bodies=True)
        if self.abilities.retention >= attachments.KEPT_FOR:
            # This broker may still have a message that old, so only an empty queue's bodies are unused.
            stats = self.stats_many(sorted(set(bodies.values())))
            bodies = {key: queue for key, queue in bodies.items() if not any(stats[queue])}
        keys += bodies
        attachments.delete(keys)
        return len(keys)
