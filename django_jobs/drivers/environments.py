"""Keeps apart the jobs of two environments, such as staging and production, that share a broker by mistake.

Each message on a broker carries the id of the environment that pushed it: a hash of SECRET_KEY, followed by a hash of
the database's name. A worker puts another environment's messages back. A message without an id runs anywhere.
"""

import logging
import os
import re
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from time import monotonic

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.utils.crypto import salted_hmac

from django_jobs.conf import cached_from_settings, get_settings
from django_jobs.db.access import transact, translate_errors
from django_jobs.drivers.base import Claim, Driver, Message, Outgoing, Return
from django_jobs.exceptions import JobsError
from django_jobs.models import Marker

logger = logging.getLogger("django_jobs.worker")

_HASH_LENGTH = 6
_MARKER_KIND = "database"
_ENVELOPE_HEAD = r'\{"v":\d+,(?:"careful":true,)?"id":"\w+","job":"[^"\\]*(?:\\.[^"\\]*)*"'
_ENVELOPE = re.compile(_ENVELOPE_HEAD + r'(?P<member>,"env":"(?P<id>[0-9a-f]{12})")?')
# A broker has only a reference to a large body, so the reference's key contains the id too.
_KEY_PREFIX = "000000"
_REFERENCE = re.compile(rf"~:stored:{_KEY_PREFIX}(?P<id>[0-9a-f]{{12}})")


class EnvironmentIdentity:
    """This environment's id, and the earlier ids that also count as its own."""

    def __init__(self) -> None:
        key = ""
        with suppress(ImproperlyConfigured):  # Django allows an empty key until something is signed.
            key = settings.SECRET_KEY
        self._keys = [_hash_key(each) for each in (key, *settings.SECRET_KEY_FALLBACKS)]
        self._database = sha256(_database_name().encode()).hexdigest()[:_HASH_LENGTH]
        self._earlier_databases: set[str] = set()
        self.id = self._keys[0] + self._database
        self.member = f',"env":"{self.id}"'  # It follows "job" in an envelope.

    def stamp(self, messages: Sequence[Outgoing]) -> list[Outgoing]:
        """Return the messages with this environment's id. It replaces the id of a job from a restored database."""
        return [each if self.member in each.body else each._replace(body=self._stamp(each.body)) for each in messages]

    def _stamp(self, body: str) -> str:
        if not (head := _ENVELOPE.match(body)):
            return body
        return body[: head.start("member") if head["member"] else head.end()] + self.member + body[head.end() :]

    def new_attachment_key(self) -> str:
        return _KEY_PREFIX + self.id + secrets.token_hex(7)

    def foreign_id(self, body: str) -> str | None:
        """Return the id of the environment that pushed the message, if that is another one."""
        match = _ENVELOPE.match(body) or _REFERENCE.match(body)
        if not (match and match["id"]) or match["id"] in get_settings().accept_environments:
            return None
        key, database = match["id"][:_HASH_LENGTH], match["id"][_HASH_LENGTH:]
        is_own = key in self._keys and (database == self._database or database in self._earlier_databases)
        return None if is_own else match["id"]

    def read_database_names(self) -> None:
        with translate_errors():
            names = Marker.objects.filter(kind=_MARKER_KIND).values_list("key", flat=True)
            self._earlier_databases.update(names)

    def refuse_to_clear(self, connection: str, bodies: Iterable[str]) -> None:
        for body in bodies:
            if self.foreign_id(body):
                self.read_database_names()
                if foreign_id := self.foreign_id(body):
                    raise JobsError(f"The queue cannot be cleared. {_explain(connection, foreign_id)}")


@cached_from_settings
def get_environment() -> EnvironmentIdentity:
    return EnvironmentIdentity()


def record_database_name() -> None:
    """Store the name's hash in the database itself, so that its jobs still run after it is renamed or moved."""
    key = get_environment().id[_HASH_LENGTH:]
    transact(partial(Marker.objects.get_or_create, kind=_MARKER_KIND, key=key))


def _hash_key(key: str | bytes) -> str:
    return salted_hmac("django_jobs.environment", "", secret=key, algorithm="sha256").hexdigest()[:_HASH_LENGTH]


def _database_name() -> str:
    """The host is left out, because web servers and workers often reach one database by different addresses."""
    database = connections.settings[get_settings().database]
    is_file = database["ENGINE"].endswith(("sqlite3", "spatialite"))
    return os.path.realpath(database["NAME"]) if is_file else str(database["NAME"])


def _explain(connection: str, foreign_id: str) -> str:
    return (
        f"The connection {connection!r} has jobs from another environment, with a different SECRET_KEY or database. "
        f"Give each environment its own 'PREFIX' in JOBS['CONNECTIONS'][{connection!r}]. If these are this "
        f"environment's own jobs, for example from before a change of SECRET_KEY, "
        f"set JOBS['ACCEPT_ENVIRONMENTS'] = [{foreign_id!r}]."
    )


class OwnJobs:
    """Claims for a worker, and puts back the messages of other environments."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._first_seen_at = self._spread_until = self._report_at = -3600.0

    def exchange(self, finished: Sequence[Message], queues: Sequence[str], limit: int) -> Claim:
        began = monotonic()
        claim = self._driver.exchange(finished, queues, limit)
        if self._driver.joins_transactions:
            return claim
        environment = get_environment()
        member = environment.member
        foreign = {
            each: None for each in claim.messages if member not in each.body and environment.foreign_id(each.body)
        }
        if not foreign:
            return claim
        try:
            self._put_back(environment, list(foreign), monotonic() - began)
        except JobsError as error:  # The worker must still get its own messages. These return when their leases end.
            logger.warning("Could not put back another environment's jobs. %s", error)
        return Claim([each for each in claim.messages if each not in foreign], 0)

    def _put_back(self, environment: EnvironmentIdentity, messages: Sequence[Message], claim_took: float) -> None:
        if monotonic() >= self._report_at:
            with suppress(JobsError):
                environment.read_database_names()
            if foreign_id := next(filter(None, (environment.foreign_id(each.body) for each in messages)), None):
                logger.error("%s This worker leaves them queued.", _explain(self._driver.name, foreign_id))
                self._report_at = monotonic() + 60
        delay = self._next_delay(claim_took)
        self._driver.put_back(
            [Return(each, delay=delay if environment.foreign_id(each.body) else 0) for each in messages]
        )

    def _next_delay(self, claim_took: float) -> float:
        """Delay a few messages only briefly. Spread out a backlog, so that it takes a tenth of this worker's time."""
        now = monotonic()
        if now > self._spread_until + 60:
            self._first_seen_at = now
        self._spread_until = max(self._spread_until, now) + 20 * claim_took  # Putting back takes as long as claiming.
        pause = min(0.25 + (now - self._first_seen_at) / 4, 5)
        return min(pause + self._spread_until - now, 900)
