"""Moves flows on as their members end. Each function takes locked flows, and returns what else has ended."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

from django.db.models import F, QuerySet
from django.utils import timezone

from django_jobs.conf import get_settings
from django_jobs.db.access import get_dialect, now_sql
from django_jobs.db.sql import execute, query
from django_jobs.features.flows import state
from django_jobs.features.flows.state import FlowState
from django_jobs.lifecycle import records
from django_jobs.lifecycle.cancelling import step_aside
from django_jobs.lifecycle.outcome import End
from django_jobs.lifecycle.records import Record
from django_jobs.lifecycle.states import BLOCKED, CANCELLED, FAILED, PENDING, QUEUED, SKIPPED, SUCCEEDED
from django_jobs.lifecycle.transitions import unblock
from django_jobs.models import Batch, JobRecord
from django_jobs.models.paging import PAGE, pages

MEMBER, CATCH, THEN, FINALLY = JobRecord.Role

# When this process last saw each flow uncancelled. cancelling.is_cancelled() uses this as its cache.
seen_uncancelled: dict[str, float] = {}


def members(flow_id: str, in_state: int) -> QuerySet[JobRecord]:
    return JobRecord.objects.filter(batch_id=flow_id, role=MEMBER, state=in_state).order_by("position")


def advance(flows: Sequence[FlowState], ended: Mapping[str, Sequence[Record]]) -> list[End]:
    """Count the members that have ended, by flow id, and queue the links and callbacks whose turn has come."""
    ends: list[End] = []
    # The innermost flows go first, because an outer flow may cancel inner ones that have already been read.
    for _, same_depth in groupby(sorted(flows, key=lambda flow: -len(flow.path)), lambda flow: len(flow.path)):
        ends += _advance(list(same_depth), ended)
    return ends


def _advance(flows: Sequence[FlowState], ended: Mapping[str, Sequence[Record]]) -> list[End]:
    ends: list[End] = []
    for flow in flows:
        # Someone cancelled a link that waited behind a failed one. That link counts as skipped already.
        if flow.finished and not flow.cancelled:
            ends += cancel_members(flow)
    flows = [flow for flow in flows if not flow.finished]
    counts = {flow.id: Counter([member.state for member in ended[flow.id]]) for flow in flows}
    for flow in flows:
        _update_error(flow, ended[flow.id])
    _add_counts(flows, counts)
    ends += _queue_callbacks([flow for flow in flows if counts[flow.id][FAILED]], CATCH)
    for flow in flows:
        if flow.sequential:
            must_cancel = any(link.was_called_off for link in ended[flow.id])
        else:
            must_cancel = flow.cancel_on_failure and bool(counts[flow.id][FAILED])
        if must_cancel and not flow.cancelled:
            ends += cancel_members(flow)
    chains = [flow for flow in flows if flow.sequential and flow.pending and not flow.cancelled]
    # The links behind a failed one count as skipped. They stay pending, so that a retry can resume the chain.
    stopped = [chain for chain in chains if chain.failed]
    _add_counts(stopped, {chain.id: Counter({SKIPPED: chain.pending}) for chain in stopped})
    ends += _queue_next_links([chain for chain in chains if not chain.failed])
    # A nested flow that finished before its turn would let the link after it start early.
    return ends + finish_flows([flow for flow in flows if not flow.pending and (flow.started or flow.cancelled)])


def _update_error(flow: FlowState, ended: Sequence[Record]) -> None:
    """Store the first failed member's error. After a retry, clear it when a member succeeds and none is failed."""
    if flow.failed:
        return
    error = next((member.outcome for member in ended if member.state == FAILED), "")
    if error != flow.error and (error or any(member.state == SUCCEEDED for member in ended)):
        flow.error = error
        Batch.objects.filter(id=flow.id).update(error=error)


def _add_counts(flows: Sequence[FlowState], counts: Mapping[str, Counter[int]]) -> None:
    by_change = defaultdict(list)
    for flow in flows:
        count = counts[flow.id]
        succeeded, failed, skipped = change = count[SUCCEEDED], count[FAILED], count[SKIPPED] + count[CANCELLED]
        flow.succeeded += succeeded
        flow.failed += failed
        flow.skipped += skipped
        by_change[change].append(flow.id)
    for change, ids in by_change.items():
        additions = "succeeded = succeeded + %s, failed = failed + %s, skipped = skipped + %s"
        execute(f"UPDATE {state.TABLE} SET {additions} WHERE id IN %s", *change, ids)


def finish_flows(flows: Sequence[FlowState]) -> list[End]:
    """Mark flows finished, and queue their callbacks. A nested flow then ends as a member of the flow around it."""
    now = timezone.now()
    for flow in flows:
        may_be_partial = flow.skipped and not (flow.cancelled or flow.allow_failures or flow.sequential)
        if may_be_partial and members(flow.id, CANCELLED).exists():
            flow.cancelled = True  # A member was cancelled, so `then` must not report the work as done.
            Batch.objects.filter(id=flow.id).update(cancelled_at=now)
    for is_nested, group in groupby(flows, lambda flow: flow.is_nested):
        prune_at = "NULL" if is_nested else f"{now_sql()} + {round(get_settings().retention * 1000)}"
        finish = f"UPDATE {state.TABLE} SET finished_at = %s, prune_at = {prune_at} WHERE id IN %s"
        execute(finish, get_dialect().connection.ops.adapt_datetimefield_value(now), [flow.id for flow in group])
    own_ends = {flow.id: _end_of(flow) for flow in flows}
    ends = _queue_callbacks([flow for flow in flows if own_ends[flow.id].state == SUCCEEDED], THEN)
    ends += _queue_callbacks(flows, FINALLY)
    return ends + list(own_ends.values())  # A flow has a record only if it is nested, or the child of a workflow.


def _end_of(flow: FlowState) -> End:
    if flow.failed and not flow.allow_failures:
        return End(flow.id, FAILED, flow.error)
    return End(flow.id, CANCELLED if flow.cancelled else SUCCEEDED)


def reopen(flow: FlowState, retried: int) -> None:
    """Take failed members out of the counts, because they are being retried."""
    resumed = members(flow.id, PENDING).count() if flow.sequential and flow.finished and not flow.cancelled else 0
    still_failed = members(flow.id, FAILED).values_list("outcome", flat=True)
    Batch.objects.filter(id=flow.id).update(
        failed=F("failed") - retried,
        skipped=F("skipped") - resumed,
        error=(flow.failed > retried and still_failed.first()) or flow.error,
        finished_at=None,
        prune_at=None,
    )


def start_members(flow: FlowState) -> list[End]:
    """The flow's turn has come. Queue a chain's first link, or all the members of a batch."""
    if flow.sequential:
        return _queue_next_links([flow])
    ends: list[End] = []
    remaining = pending = members(flow.id, PENDING).values_list("id", "position", named=True)
    while page := list(remaining[:PAGE]):
        ends += _queue([member.id for member in page])
        remaining = pending.filter(position__gt=page[-1].position)
    return ends


def _queue_next_links(chains: Sequence[FlowState]) -> list[End]:
    return _queue_locked(records.lock_next_links([chain.id for chain in chains]))


def _queue_callbacks(flows: Sequence[FlowState], role: int) -> list[End]:
    """Queue the pending callbacks of this role. A flow that finishes again after a retry does not repeat them."""
    if not flows:
        return []
    select = f"SELECT id FROM {records.TABLE} WHERE batch_id IN %s AND role = {role} AND state = {PENDING}"
    return _queue([callback.id for callback in query(select, [flow.id for flow in flows])])


def _queue(ids: Sequence[str]) -> list[End]:
    locked = {record.id: record for record in records.lock(ids, with_envelope=True)}
    return _queue_locked([locked[job_id] for job_id in ids if job_id in locked])


def _queue_locked(locked: Sequence[Record]) -> list[End]:
    pending = [record for record in locked if record.state == PENDING]
    ends = unblock(pending)
    if nested := [record.id for record in pending if not record.connection]:
        Batch.objects.filter(id__in=nested).update(started=True)
        for inner in state.lock(nested):
            ends += start_members(inner) if inner.pending else finish_flows([inner])
    return ends


def cancel_members(flow: FlowState) -> list[End]:
    """Cancel a flow and those inside it. Queued members may be running, so each is skipped when its worker gets it."""
    seen_uncancelled.clear()
    flow.cancelled, now = True, timezone.now()
    inner = Batch.objects.filter(root_id=flow.root_id, path__startswith=flow.path).exclude(id=flow.id)
    # The flows behind a failed link stay as they are, so that a retry can resume them.
    stopped = set(inner.filter(finished_at__isnull=False, failed__gt=0).values_list("id", flat=True))
    paths = inner.filter(finished_at=None).values_list("id", "path")
    ends: list[End] = []
    for ids in pages([flow.id, *(inner_id for inner_id, path in paths if stopped.isdisjoint(path.split("/")))]):
        Batch.objects.filter(id__in=ids, cancelled_at=None).update(cancelled_at=now)
        jobs = (
            JobRecord.objects.filter(batch_id__in=ids, role=MEMBER).exclude(connection="").values_list("id", flat=True)
        )
        # Locked records are skipped: their workers are starting or ending them, and may be waiting for this flow.
        waiting = [*jobs.filter(state=PENDING), *jobs.filter(state=BLOCKED).select_for_update(skip_locked=True)]
        ends += [End(job_id, CANCELLED, state.CANCEL_REASON, announces=True) for job_id in waiting]
        with_keys = jobs.filter(state__in=(BLOCKED, QUEUED)).exclude(features="flow")
        step_aside(sorted(set(with_keys).difference(waiting)))
        empty = Batch.objects.filter(id__in=ids, started=False, total=F("skipped")).values_list("id", flat=True)
        ends += finish_flows(state.lock(list(empty)))
    return ends
