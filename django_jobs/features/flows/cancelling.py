"""Batch.cancel(), and how a queued member learns that its batch was cancelled."""

import re
from collections.abc import Sequence
from time import monotonic

from django_jobs.core.attempt import Attempt
from django_jobs.db.access import transact
from django_jobs.db.sql import query
from django_jobs.features.flows import state
from django_jobs.features.flows.progression import cancel_members, seen_uncancelled
from django_jobs.lifecycle.transitions import finish
from django_jobs.models import Batch, Marker

# A process caches for this many seconds that a flow is not cancelled, so quick members share one query.
_TRUSTED_FOR = 0.02
_FLOW_ID = re.compile(r'"(?:member|chain)":"([0-9a-f]{32})"')


def cancel(batch: Batch) -> bool:
    def work() -> bool:
        flow = state.lock_one(batch.id)
        if flow is None or flow.finished or flow.cancelled:
            return False
        finish(cancel_members(flow))
        batch.refresh_from_db()
        return True

    return transact(work, urgent=True, savepoint=True)


def is_cancelled(flow_id: str, attempt: Attempt) -> bool:
    now = monotonic()
    if now - seen_uncancelled.get(flow_id, -_TRUSTED_FOR) < _TRUSTED_FOR:
        return False
    # The flows of the thread's next jobs share the query. A false match in an argument only adds an id to it.
    upcoming = (match[1] for body in attempt.environment.upcoming() if (match := _FLOW_ID.search(body)))
    ids = {flow_id, *upcoming}
    select = f"SELECT id FROM {state.TABLE} WHERE id IN %s AND cancelled_at IS NOT NULL"
    cancelled = {row.id for row in query(select, list(ids))}
    if len(seen_uncancelled) > 1000:
        seen_uncancelled.clear()
    seen_uncancelled.update(dict.fromkeys(ids - cancelled, now))
    return flow_id in cancelled


def exempt(job_ids: Sequence[str]) -> None:
    """Let these members run although their batch is cancelled."""
    markers = [Marker(kind=Marker.Kind.EXEMPT, key=job_id) for job_id in job_ids]
    Marker.objects.bulk_create(markers, ignore_conflicts=True)


def is_exempt(attempt: Attempt) -> bool:
    return "retried" in attempt.envelope and Marker.objects.filter(kind=Marker.Kind.EXEMPT, key=attempt.id).exists()


def forget_exemptions(job_ids: Sequence[str]) -> None:
    if job_ids:
        Marker.objects.filter(kind=Marker.Kind.EXEMPT, key__in=job_ids).delete()
