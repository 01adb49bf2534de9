"""Calls to SQS: their deadlines, their batches and their errors."""

import os
import re
import threading
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import boto3
from botocore import exceptions
from botocore.config import Config

from django_jobs import parsing
from django_jobs.conf import ConnectionSettings, read
from django_jobs.core.monitoring import unmonitored
from django_jobs.exceptions import InvalidOption, InvalidSetting, StoreUnavailable

BATCH = 10
LONGEST_POLL = 20
LONGEST_RETENTION = 14 * 86400
_NAME = re.compile(r"[A-Za-z0-9_-]{0,80}")
_URL = re.compile(r"https?://[^\s/]+\S*")
_TRIES = 3
_FIFO = "FIFO queues are not supported, since they cannot delay a retry. For order, use Concurrency(1, ordered=True)."


class QueueMissing(StoreUnavailable):
    pass


class SqsQueue(NamedTuple):
    url: str
    attributes: Mapping[str, str]
    usable_at: float  # By time.monotonic().


def _may_need_new_credentials(error: Exception) -> bool:
    """Return False for errors of the network, the server or its rate limits, and True for the rest."""
    if isinstance(error, exceptions.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
        return status < 500 and "Throttl" not in error.response.get("Error", {}).get("Code", "")
    return not isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)


def _prefix(value: object) -> str:
    if isinstance(value, str) and _NAME.fullmatch(value):
        return value
    raise ValueError("letters, digits, _ and - (a queue's URL goes in 'QUEUE_URLS')")


def _region(value: object) -> str | None:
    if value is None or (isinstance(value, str) and re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", value)):
        return value
    raise ValueError("a region such as 'eu-west-1'")


def _endpoint(value: object) -> str | None:
    if value is None or (isinstance(value, str) and _URL.fullmatch(value)):
        return value
    raise ValueError("a URL that starts with https:// or http://")


def _urls(value: object) -> dict[str, str]:
    if isinstance(value, Mapping) and all(isinstance(url, str) and _URL.fullmatch(url) for url in value.values()):
        return {parsing.queue_name(name): url for name, url in value.items()}
    raise ValueError("a dict of queue names and their URLs")


class Api:
    PARAMS: dict[str, tuple[object, Any]] = {
        "REGION": (None, _region),
        "ENDPOINT_URL": (None, _endpoint),
        "PREFIX": ("", _prefix),
        "QUEUE_URLS": ({}, _urls),
        "CREATE_QUEUES": (True, parsing.flag),
        "TIMEOUT": (3, parsing.positive_seconds),
    }

    def __init__(self, settings: ConnectionSettings) -> None:
        self._settings = settings
        self._params = {
            key: read(f"{settings.label}[{key!r}]", settings.params.get(key, default), parse)
            for key, (default, parse) in self.PARAMS.items()
        }
        self.prefix: str = self._params["PREFIX"]
        self.urls: dict[str, str] = self._params["QUEUE_URLS"]
        if any(url.endswith(".fifo") for url in self.urls.values()):
            raise InvalidSetting(f"{settings.label}['QUEUE_URLS']: {_FIFO}")
        self.round_trip = 0.1  # A moving average, in seconds.
        self._clients: dict[int, dict[bool, Any]] = {}  # By process id, and by whether the client long-polls.
        self._locks: dict[int, threading.Lock] = {}
        self._queues: dict[str, SqsQueue] = {}

    def address_of(self, queue: str) -> Hashable:
        return self.urls.get(queue) or (self._params["REGION"], self._params["ENDPOINT_URL"], self.prefix + queue)

    def check_queue(self, queue: str) -> None:
        if queue in self.urls or _NAME.fullmatch(name := self.prefix + queue):
            return
        if queue.endswith(".fifo"):
            raise InvalidOption(f"The queue {queue!r} on {self._settings.name!r}: {_FIFO}")
        raise InvalidOption(
            f"SQS forbids the queue name {name!r}. With its prefix, it may have up to 80 letters, digits, _ and -. "
            f"Rename it, or give its URL in {self._settings.label}['QUEUE_URLS']."
        )

    def _client(self, *, polls: bool) -> Any:
        pid = os.getpid()  # A forked child must not share its parent's sockets or lock.
        with self._locks.setdefault(pid, threading.Lock()):
            if not (clients := self._clients.get(pid)):
                session = boto3.Session(region_name=self._params["REGION"])
                clients = self._clients[pid] = {each: self._new_client(session, polls=each) for each in (False, True)}
            return clients[polls]

    def _new_client(self, session: Any, *, polls: bool) -> Any:
        config = Config(
            connect_timeout=self._params["TIMEOUT"],
            read_timeout=self._params["TIMEOUT"] + (LONGEST_POLL if polls else 0),
            retries={"mode": "standard", "total_max_attempts": 2},
            max_pool_connections=1000,
        )
        return session.client("sqs", endpoint_url=self._params["ENDPOINT_URL"], config=config)

    def call(self, action: str, **arguments: Any) -> Any:
        polls = bool(arguments.get("WaitTimeSeconds"))
        try:
            with unmonitored():
                method = getattr(self._client(polls=polls), action)
                began = time.monotonic()
                reply = method(**arguments)
        except Exception as error:  # Credential providers raise RuntimeError, OSError and more.
            text = f"SQS (connection {self._settings.name!r}) failed: {error}"
            if type(error).__name__ == "QueueDoesNotExist":
                self._queues.clear()
                raise QueueMissing(text) from error
            if _may_need_new_credentials(error):
                self._clients.pop(os.getpid(), None)  # A client never repeats the search for credentials.
            raise StoreUnavailable(text) from error
        if not polls:
            self.round_trip += (time.monotonic() - began - self.round_trip) / 4
        return reply

    def find(self, queue: str) -> SqsQueue | None:
        """Return the queue's URL and attributes, or None if it does not exist."""
        if found := self._queues.get(queue):
            return found
        try:
            url = self.urls.get(queue) or self.call("get_queue_url", QueueName=self.prefix + queue)["QueueUrl"]
            attributes = self.call("get_queue_attributes", QueueUrl=url, AttributeNames=["All"])["Attributes"]
        except QueueMissing:
            return None
        # SQS needs a second before a new queue can be used, whichever process created it. The timestamp is in whole
        # seconds, and from another clock.
        is_new = abs(time.time() - float(attributes.get("CreatedTimestamp", 0))) < 5
        return self._queues.setdefault(queue, SqsQueue(url, attributes, time.monotonic() + (1 if is_new else 0)))

    def require(self, queue: str) -> SqsQueue:
        """Return the queue once it can be used. Creates it if it is missing and the settings allow that."""
        found = self.find(queue) or self._create(queue)
        if (wait := found.usable_at - time.monotonic()) > 0:
            time.sleep(wait)
        return found

    def _create(self, queue: str) -> SqsQueue:
        name = self.urls.get(queue, self.prefix + queue)
        if self._params["CREATE_QUEUES"] and queue not in self.urls:
            self.call("create_queue", QueueName=name, Attributes={"MessageRetentionPeriod": str(LONGEST_RETENTION)})
            for pause in (0, 1, 1):  # SQS may not find a new queue at once.
                time.sleep(pause)
                if found := self.find(queue):
                    return found
        raise QueueMissing(f"SQS has no queue {name!r}. Create it, or check the region in {self._settings.label}.")

    def each(self, action: str, queue: str, entries: Sequence[dict[str, Any]]) -> Iterator[tuple[int, str | None]]:
        """Call a batch action. Yields each entry's position, with SQS's error code if it rejected the entry."""
        for batch in self._batches(entries):
            for tries in range(1, _TRIES + 1):
                reply = self.call(action, QueueUrl=self.require(queue).url, Entries=list(batch.values()))
                for success in reply.get("Successful", ()):
                    del batch[success["Id"]]
                    yield int(success["Id"]), None
                reason = "no result"
                for failure in reply.get("Failed", ()):
                    reason = failure["Code"]
                    if failure["SenderFault"]:
                        del batch[failure["Id"]]
                        yield int(failure["Id"]), reason
                if not batch:
                    break
                if tries == _TRIES:
                    raise StoreUnavailable(f"SQS (connection {self._settings.name!r}) failed a message: {reason}.")
                time.sleep(0.05 * tries)

    def _batches(self, entries: Sequence[dict[str, Any]]) -> Iterator[dict[str, dict[str, Any]]]:
        batch: dict[str, dict[str, Any]] = {}
        total = 0
        for position, entry in enumerate(entries):
            size = len(entry.get("MessageBody", "").encode())
            if len(batch) == BATCH or (batch and total + size > 1024 * 1024):
                yield batch
                batch, total = {}, 0
            batch[str(position)] = {"Id": str(position), **entry}
            total += size
        if batch:
            yield batch
