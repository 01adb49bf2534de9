"""Stores what a broker cannot: the bodies of large messages, and counts of recorded starts."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from django_jobs.db.access import get_dialect, store_now, transact, translate_errors
from django_jobs.drivers.environments import get_environment
from django_jobs.models import Attachment
from django_jobs.models.paging import PAGE, pages

# Longer than SQS keeps a message.
KEPT_FOR = 15 * 86400


class Stored(NamedTuple):
    body: str
    starts: int


def store_body(connection: str, queue: str, frame: str) -> str:
    key = get_environment().new_attachment_key()

    def write() -> None:
        # The ORM's query log would keep the job's arguments.
        dialect = get_dialect()
        dialect.refuse_oversized([frame])
        columns = ("key", "connection", "queue", "body", "starts", "written_at")
        target = f"{Attachment._meta.db_table} ({', '.join(map(dialect.connection.ops.quote_name, columns))})"
        dialect.bulk_insert(target, [(key, connection, queue, frame, 0, dialect.read_clock())])

    transact(write, urgent=True)
    return key


def record_starts(connection: str, queue: str, key: str, starts: int) -> None:
    def write() -> None:
        if not Attachment.objects.filter(key=key).update(starts=starts):
            Attachment.objects.create(
                key=key, connection=connection, queue=queue, starts=starts, written_at=store_now()
            )

    transact(write)


def read(keys: Sequence[str]) -> dict[str, Stored]:
    """Return the body and the starts for each key that has a row."""
    with translate_errors():
        rows = [Attachment.objects.filter(key__in=page).values_list("key", "body", "starts") for page in pages(keys)]
        return {key: Stored(body, starts) for page in rows for key, body, starts in page}


def empty(keys: Sequence[str]) -> None:
    """Blank the bodies but keep the rows, so that a duplicate of a finished message is recognized."""
    for page in pages(keys):
        transact(partial(Attachment.objects.filter(key__in=page).update, body=""))


def keep_longer(keys: Sequence[str]) -> None:
    for page in pages(keys):
        transact(partial(Attachment.objects.filter(key__in=page).update, written_at=store_now()))


def delete(keys: Sequence[str]) -> None:
    for page in pages(keys):
        transact(Attachment.objects.filter(key__in=page).only("key").delete)


def old_keys(connection: str, queues: Sequence[str], *, with_bodies: bool) -> dict[str, str]:
    """Return a page of the keys that are older than KEPT_FOR, each with its queue."""
    with translate_errors():
        rows = Attachment.objects.filter(connection=connection, queue__in=queues, written_at__lt=store_now(-KEPT_FOR))
        return dict((rows.exclude(body="") if with_bodies else rows.filter(body="")).values_list("key", "queue")[:PAGE])
