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

_table_was_empty_at = 0.0


def revoke(task_ids: Sequence[str], *, terminate: bool) -> None:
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
    """While no task at all is revoked, one query serves a quarter of a second of the tasks that were already due."""
    global _table_was_empty_at
    now = time.time()
    if due < _table_was_empty_at <= now < _table_was_empty_at + _TRUSTED_FOR:
        return False
    if not Revocation.objects.exists():
        _table_was_empty_at = now
        return False
    return Revocation.objects.filter(key=key_of(task_id)).exists()


def to_terminate(task_ids: Sequence[str]) -> set[str]:
    ids = {key_of(task_id): task_id for task_id in task_ids}
    return {ids[row.key] for row in Revocation.objects.filter(key__in=ids, terminate=True)}
