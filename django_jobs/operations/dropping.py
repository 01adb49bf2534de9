"""Finds the queued jobs that will not run. Their messages stay in the queue until a worker takes and drops them."""

from collections.abc import Iterator, Mapping
from typing import Literal

from django.db.models import Exists, OuterRef

from django_jobs.core.envelope import Envelope
from django_jobs.lifecycle import records
from django_jobs.lifecycle.states import ENDED, State
from django_jobs.models import Batch, Hold, JobRecord, Marker

Dropped = Literal["cancelled", "ended", "stale", "flow cancelled", "unreachable", "superseded", "duplicate"]


def why_dropped(envelopes: Mapping[str, Envelope]) -> dict[str, Dropped]:
    """Take the envelopes of jobs that have records, by id."""
    found = {record.id: record for record in records.read(envelopes)}
    reasons = dict(_replaced(list(found)))
    members = {record.id: record.batch_id for record in found.values() if record.role == JobRecord.Role.MEMBER}
    cancelled = set(
        Batch.objects.filter(id__in=members.values()).exclude(cancelled_at=None).values_list("id", flat=True)
    )
    skipped = {job_id for job_id, flow_id in members.items() if flow_id in cancelled}
    exempt = Marker.objects.filter(kind=Marker.Kind.EXEMPT, key__in=skipped).values_list("key", flat=True)
    reasons.update(dict.fromkeys(skipped.difference(exempt), "flow cancelled"))
    for job_id, stored in envelopes.items():
        record = found.get(job_id)
        if record and record.successor_id:
            reasons.pop(job_id, None)  # Its message now stands for the job that borrowed it.
        elif record is None or record.state in ENDED:
            reasons[job_id] = "cancelled" if record and record.state == State.CANCELLED else "ended"
        elif records.obsolete(stored, record):
            reasons[job_id] = "stale"
    return reasons


def _replaced(job_ids: list[str]) -> Iterator[tuple[str, Dropped]]:
    same_key = Hold.objects.filter(key=OuterRef("key"), state=Hold.State.QUEUED, id__gt=OuterRef("id"))
    holds = Hold.objects.filter(job_id__in=job_ids, kind__in=(Hold.Kind.DEBOUNCE, Hold.Kind.UNIQUE)).annotate(
        has_later_in_burst=Exists(same_key.filter(until=OuterRef("until"))),
        has_later=Exists(same_key.filter(until=None)),
    )
    for hold in holds:
        is_spent = hold.state == Hold.State.SPENT
        if hold.kind == Hold.Kind.UNIQUE:
            if is_spent:
                yield hold.job_id, "duplicate"
        elif is_spent or (hold.has_later if hold.until is None else hold.has_later_in_burst):
            yield hold.job_id, "superseded"
