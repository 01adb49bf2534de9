"""Keeps the dispatches that unique and debounce drop, so that they still run if the job in their place is cancelled."""

from collections.abc import Sequence

from django_jobs.core import envelope, expiry
from django_jobs.db.access import store_now, transact, translate_errors
from django_jobs.db.sql import execute, query
from django_jobs.dispatching.route import new_id
from django_jobs.lifecycle import records
from django_jobs.lifecycle.features import FollowUp
from django_jobs.lifecycle.outcome import End
from django_jobs.lifecycle.records import Record
from django_jobs.lifecycle.states import CANCELLED, ENDED
from django_jobs.lifecycle.transitions import create, finish, from_text
from django_jobs.models import Batch, Duplicate
from django_jobs.models.paging import PAGE, pages

_TABLE = Duplicate._meta.db_table


def keep(duplicates: Sequence[Duplicate]) -> None:
    Duplicate.objects.bulk_create(duplicates, ignore_conflicts=True)


def kept_for(owner_ids: Sequence[str]) -> set[tuple[str, str]]:
    """Return each owner and batch that has a duplicate already."""
    rows = query(f"SELECT DISTINCT owner_id, batch_id FROM {_TABLE} WHERE owner_id IN %s", list(owner_ids))
    return {(row.owner_id, row.batch_id) for row in rows}


def discard(owner_ids: Sequence[str]) -> None:
    Duplicate.objects.filter(owner_id__in=owner_ids).delete()


def settle(ended: Sequence[Record]) -> FollowUp | None:
    """Delete the duplicates of jobs that have ended. Return a follow-up that dispatches those of jobs called off."""
    rows = query(f"SELECT id, owner_id FROM {_TABLE} WHERE owner_id IN %s", [record.id for record in ended])
    if not rows:
        return None
    cancelled = {record.id for record in ended if record.was_called_off}
    return lambda: _settle([row.id for row in rows], cancelled)


def _settle(ids: Sequence[str], cancelled_owners: set[str]) -> list[End]:
    ends: list[End] = []
    for page in pages(ids):
        wanted = Duplicate.objects.filter(id__in=page, owner_id__in=cancelled_owners).select_for_update()
        duplicates = sorted(wanted, key=lambda duplicate: duplicate.hold_id or 0)
        execute(f"DELETE FROM {_TABLE} WHERE id IN %s", page)
        ends += _dispatch(duplicates)
    return ends


def _dispatch(duplicates: Sequence[Duplicate]) -> list[End]:
    """Dispatch each duplicate as a new job outside any flow, since its flow has already counted it as skipped."""
    batches = Batch.objects.filter(id__in={duplicate.batch_id for duplicate in duplicates})
    cancelled = set(batches.filter(cancelled_at__isnull=False).values_list("id", flat=True))
    pending_jobs = []
    for duplicate in (each for each in duplicates if each.batch_id not in cancelled):
        stored = envelope.loads(duplicate.envelope)
        if expiry.has_expired(stored):
            continue
        stored["id"] = new_id()
        stored.pop("round", None)
        stored.pop("retried", None)
        stored["features"].pop("flow", None)
        if duplicate.hold_id:
            stored["features"]["debounce"]["hold"] = duplicate.hold_id
        pending_jobs.append(from_text(stored["id"], duplicate.connection, duplicate.queue, envelope.dumps(stored)))
    return create(pending_jobs)


def sweep() -> bool:
    """Look at each new duplicate once, because its owner may have ended before the duplicate was committed."""
    with translate_errors():
        new = dict(Duplicate.objects.filter(look_at__lte=store_now()).values_list("id", "owner_id")[:PAGE])
    return bool(new) and transact(lambda: _look_at(new)) == PAGE


def _look_at(owners: dict[str, str]) -> int:
    states = {record.id: record.state for record in records.read(set(owners.values()))}
    # An owner that is locked may be ending now, so its duplicates are left for the next sweep.
    locked = {record.id: record.state for record in records.lock(states, skip_locked=True)}
    waiting = [key for key, owner in owners.items() if owner in locked and locked[owner] not in ENDED]
    orphans = [key for key, owner in owners.items() if owner not in states or locked.get(owner) in ENDED]
    Duplicate.objects.filter(id__in=waiting).update(look_at=None)
    finish(_settle(orphans, {owner for owner, state in locked.items() if state == CANCELLED}))
    return len(waiting) + len(orphans)
