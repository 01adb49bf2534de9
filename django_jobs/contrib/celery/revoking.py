"""revoke(), which Celery would broadcast to its workers. Here it writes a row, which workers read before each task."""

import time
from collections.abc import Sequence
from datetime import timedelta

from celery import states
from celery.backends.base import DisabledBackend
from django.db import router, transaction
from django.utils import timezone

from django_jobs.contrib.celery.models import Revocation, key_of
from django_jobs.contrib.celery.project import get_app

KEPT_FOR = timedelta(days=366)  # A revocation must outlast the task's countdown.
_TRUSTED_FOR = 0.25
_MOST_KEYS = 1000

_last_read: tuple[float, frozenset[str]] = 0.0, frozenset()  # When the table was read, and its keys.


def revoke(task_ids: Sequence[str], *, terminate: bool) -> None:
    global _last_read
    _last_read = 0.0, frozenset()  # Under fake(), this process also runs the tasks.
    rows = Revocation.objects
    rows.filter(written_at__lt=timezone.now() - KEPT_FOR).delete()
    for task_id in task_ids:
        rows.bulk_create([Revocation(key=key_of(task_id))], ignore_conflicts=True)
        if terminate:
            rows.filter(key=key_of(task_id)).update(terminate=True)
    transaction.on_commit(lambda: _store_states(task_ids), router.db_for_write(Revocation))


def _store_states(task_ids: Sequence[str]) -> None:
    backend = get_app().backend
    if not isinstance(backend, DisabledBackend):
        for task_id in task_ids:
            if backend.get_state(task_id) in (states.PENDING, states.RETRY):
                backend.mark_as_revoked(task_id, "revoked")


def is_revoked(task_id: str, due: float) -> bool:
    """One query serves a quarter of a second of the tasks that were already due, unless very many are revoked."""
    global _last_read
    now, (read_at, keys) = time.time(), _last_read
    if not read_at <= now < read_at + _TRUSTED_FOR:
        keys = frozenset(Revocation.objects.values_list("key", flat=True)[: _MOST_KEYS + 1])
        _last_read = now, keys
    elif due >= read_at:
        return _has_row(task_id)
    return _has_row(task_id) if len(keys) > _MOST_KEYS else bool(keys) and key_of(task_id) in keys


def _has_row(task_id: str) -> bool:
    return Revocation.objects.filter(key=key_of(task_id)).exists()


def to_terminate(task_ids: Sequence[str]) -> set[str]:
    ids = {key_of(task_id): task_id for task_id in task_ids}
    return {ids[row.key] for row in Revocation.objects.filter(key__in=ids, terminate=True)}
