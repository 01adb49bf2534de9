import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from time import monotonic

from django_jobs.conf import ConnectionSettings
from django_jobs.core.risks import Risk
from django_jobs.drivers.base import Abilities, Outgoing, QueueStats
from django_jobs.drivers.broker import attachments, frames
from django_jobs.drivers.broker.driver import Arrivals, BrokerDriver, Delivery, Posting, by_queue
from django_jobs.drivers.sqs.api import BATCH, LONGEST_POLL, LONGEST_RETENTION, Api
from django_jobs.drivers.sqs.names import QueueNames
from django_jobs.drivers.sqs.polling import BRIEF_POLL, Poller
from django_jobs.exceptions import InvalidOption, InvalidSetting, StoreUnavailable

logger = logging.getLogger("django_jobs.dispatch")

_LONGEST_VISIBILITY = 12 * 3600
_LONGEST_LEASE = 3600
# SQS may hand a message to a long poll whose worker has stopped, so a long poll hides messages only briefly.
_BRIEF_VISIBILITY = 5
_COUNTS = [f"ApproximateNumberOfMessages{kind}" for kind in ("", "Delayed", "NotVisible")]


class SqsDriver(BrokerDriver):
    """A delivery's handle is its receipt handle."""

    PARAMS = tuple(Api.PARAMS)
    list_every = 5.0  # AWS charges for each call.
    abilities = Abilities(
        priorities=False,
        longest_delay=900,
        retention=LONGEST_RETENTION,
        batch=BATCH,
        keeps_order=False,
        shows_messages=False,
        clears_delayed=False,
        rescues=False,
        fairness=True,
    )

    def __init__(self, settings: ConnectionSettings) -> None:
        super().__init__(settings)
        self.api = Api(settings)
        if self.lease > _LONGEST_LEASE:
            raise InvalidSetting(f"With SQS, JOBS['LEASE'] must be {_LONGEST_LEASE} seconds or less.")
        try:
            self.check_queue(settings.queue)
        except InvalidOption as error:
            raise InvalidSetting(f"{settings.label}['QUEUE']: {error}") from None
        # The 12 hours must also cover the last renewal, and the time that it takes to stop a job.
        self.abilities = self.abilities._replace(longest_run=_LONGEST_VISIBILITY - self.reservation - 60)
        self._names = QueueNames(self.api, settings)
        # The place is the main queue's address, because QUEUE_URLS can put each queue anywhere.
        self.place = self.api.address_of(settings.queue)
        self._poller = self._new_poller()

    def _new_poller(self) -> Poller:
        return Poller(self._fetch, self.release, lambda: self.api.round_trip)

    def check_queue(self, queue: str) -> None:
        self.api.check_queue(queue)

    def largest_frame(self, queue: str) -> int:
        return int(self.api.require(queue).attributes["MaximumMessageSize"])

    def send(self, queue: str, postings: Sequence[Posting]) -> None:
        # A delay of 0 is sent too, to override the queue's default delay.
        entries = [{"MessageBody": posting.frame, "DelaySeconds": math.ceil(posting.delay)} for posting in postings]
        for entry, posting in zip(entries, postings, strict=True):
            if posting.fair_key:  # On a standard queue, a message group names a tenant and keeps no order.
                entry["MessageGroupId"] = posting.fair_key
        refusal = None
        for position, reason in self.api.each("send_message_batch", queue, entries):
            postings[position].is_sent = reason is None
            refusal = refusal or reason
        if refusal:
            raise StoreUnavailable(f"SQS (connection {self.name!r}) refused a job for {queue!r}: {refusal}.")

    def _fetch(self, queue: str, count: int, wait: int) -> list[Delivery]:
        hidden_for = min(_BRIEF_VISIBILITY, self.reservation) if wait == LONGEST_POLL else self.reservation
        reply = self.api.call(
            "receive_message",
            QueueUrl=self.api.require(queue).url,
            MaxNumberOfMessages=count,
            WaitTimeSeconds=wait,
            VisibilityTimeout=hidden_for,
            MessageSystemAttributeNames=["ApproximateReceiveCount"],
        )
        expires_at = monotonic() + hidden_for
        return [
            Delivery(
                queue,
                message["Body"],
                message["MessageId"],
                message["ReceiptHandle"],
                is_repeat=int(message["Attributes"]["ApproximateReceiveCount"]) > 1,
                expires_at=expires_at,
            )
            for message in reply.get("Messages", ())
        ]

    def receive(self, queue: str, limit: int) -> Arrivals:
        deliveries, more_in = self._poller.take(queue, limit)
        lost = self.extend([each for each in deliveries if each.expires_at < monotonic() + self.lease])
        return Arrivals([delivery for delivery in deliveries if delivery not in lost], more_in)

    @staticmethod
    def _unexpired(deliveries: Sequence[Delivery]) -> list[Delivery]:
        """Check the expiry here, because SQS may accept a handle after another worker has received the message."""
        return [delivery for delivery in deliveries if monotonic() < delivery.expires_at]

    def _hide(self, deliveries: Sequence[Delivery], seconds: int) -> None:
        for queue, group in by_queue(self._unexpired(deliveries)).items():
            began = monotonic()
            entries = [{"ReceiptHandle": delivery.handle, "VisibilityTimeout": seconds} for delivery in group]
            for position, reason in self.api.each("change_message_visibility_batch", queue, entries):
                group[position].expires_at = 0 if reason else began + seconds

    def extend(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        self._hide(deliveries, self.reservation)
        return [delivery for delivery in deliveries if delivery.expires_at <= monotonic()]

    def release(self, deliveries: Sequence[Delivery]) -> None:
        # SQS counts every receive. So a first delivery is replaced by a copy, or it would come back as a repeat.
        self._hide([delivery for delivery in deliveries if delivery.is_repeat], 0)
        first_deliveries = self._unexpired([delivery for delivery in deliveries if not delivery.is_repeat])
        for queue, group in by_queue(delivery for delivery in first_deliveries if not delivery.is_copied).items():
            postings = [Posting(queue, delivery.frame) for delivery in group]
            with suppress(StoreUnavailable):  # SQS keeps the copy for its whole retention.
                attachments.keep_longer(frames.references(delivery.frame for delivery in group))
            try:
                self.send(queue, postings)
            finally:
                for delivery, posting in zip(group, postings, strict=True):
                    delivery.is_copied = posting.is_sent
        self.delete([delivery for delivery in deliveries if delivery.is_copied])

    def postpone(self, deliveries: Sequence[Delivery]) -> None:
        self._hide(deliveries, min(_BRIEF_VISIBILITY, self.reservation))

    def delete(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        deleted = []
        for queue, group in by_queue(deliveries).items():
            entries = [{"ReceiptHandle": delivery.handle} for delivery in group]
            results = self.api.each("delete_message_batch", queue, entries)
            deleted += [group[position] for position, reason in results if not reason]
        return self._unexpired(deleted)

    def wait(self, queues: Sequence[str], timeout: float) -> bool:
        return self._poller.wait(queues, timeout)

    def close(self) -> None:
        self._poller.close(timeout=BRIEF_POLL + 4)
        self._poller = self._new_poller()

    def push(self, messages: Sequence[Outgoing]) -> None:
        super().push(messages)
        self._names.record({message.queue for message in messages})

    def queues(self) -> list[str]:
        return self._names.all()

    def stats(self, queue: str) -> QueueStats:
        if not (found := self.api.find(queue)):
            return QueueStats()
        counts = self.api.call("get_queue_attributes", QueueUrl=found.url, AttributeNames=_COUNTS)["Attributes"]
        return QueueStats(*(int(counts[name]) for name in _COUNTS))

    def peek(self, queue: str) -> Iterator[str]:
        return iter(())

    def clear(self, queue: str) -> int:
        # PurgeQueue would also delete running jobs, and jobs that are sent in the next minute.
        counts, count = self.stats(queue), 0
        while count < counts.ready and (found := self._fetch(queue, BATCH, BRIEF_POLL)):
            self.discard(found)
            count += len(found)
        if counts.delayed:
            logger.warning("SQS cannot delete the %d jobs in %r that are due within 15 minutes.", counts.delayed, queue)
        return count

    def risks(self) -> list[str]:
        risks: list[str] = []
        for queue in self.queues():
            attributes = found.attributes if (found := self.api.find(queue)) else {}
            if (kept := int(attributes.get("MessageRetentionPeriod", LONGEST_RETENTION))) < LONGEST_RETENTION:
                risks.append(
                    Risk(
                        "sqs-retention",
                        f"SQS deletes the jobs in {queue!r} that wait {kept / 86400:.3g} days. "
                        f"Set its MessageRetentionPeriod to {LONGEST_RETENTION}.",
                    )
                )
            if attributes.get("RedrivePolicy"):
                risks.append(
                    Risk(
                        "sqs-redrive",
                        f"The SQS queue {queue!r} has a redrive policy, which takes jobs away before they can be "
                        "recorded as failed. Remove it: max_crashes serves the same purpose.",
                    )
                )
        return risks
