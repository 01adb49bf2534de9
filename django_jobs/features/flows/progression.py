"""Moves a flow on as its members end. All but cancel() run in a transaction, and give what else has ended."""

from collections import Counter
from collections.abc import Iterable, Sequence

from django.db.models import F, Max, QuerySet
from django.utils import timezone

from django_jobs.conf import get_settings
from django_jobs.db.access import get_dialect, store_now
from django_jobs.db.transactions import despite_deadlocks
from django_jobs.dispatching.features import Concluded, End, State
from django_jobs.dispatching.records import conclude, reopened, requeue, stand_aside
from django_jobs.dispatching.statements import BATCHES, RECORDS, run, run_for, slots
from django_jobs.models import Batch, JobRecord
from django_jobs.models.paging import PAGE, pages

Role = JobRecord.Role

# Flow ids that this process has lately seen not to be cancelled, and when.
seen_active: dict[str, float] = {}


def locked(ids: Iterable[str]) -> list[Batch]:
    """Their outermost flows are locked first. Ends travel outwards and cancels inwards, and would deadlock."""
    wanted = set(ids)
    flows = _locked(wanted, " AND root_id = id")
    if nested := wanted - {flow.id for flow in flows}:
        _locked({root for (root,) in run_for(nested, f"SELECT root_id FROM {BATCHES} WHERE id IN (%s)")})
        flows += _locked(nested)
    return flows


def _locked(ids: set[str], condition: str = "") -> list[Batch]:
    dialect = get_dialect()
    select = f"SELECT * FROM {BATCHES} WHERE id IN ({slots(ids)}){condition} ORDER BY id{dialect.for_update}"
    return list(Batch.objects.raw(select, list(ids), using=dialect.connection.alias)) if ids else []


def held(flow: Batch) -> QuerySet[JobRecord]:
    return JobRecord.objects.filter(batch_id=flow.id, role=Role.MEMBER, state=State.HELD).order_by("position")


def next_position(chain: Batch) -> int:
    return int((held(chain).aggregate(last=Max("position"))["last"] or 0) + 1)


def count(flow: Batch, ended: Sequence[Concluded]) -> list[End]:
    if flow.finished:
        # A link that waited behind a failed one was cancelled. It counts as skipped already.
        return [] if flow.cancelled else _cancel(flow)
    states = Counter(member.state for member in ended)
    flow.succeeded += states[State.SUCCEEDED]
    flow.failed += states[State.FAILED]
    flow.skipped += states[State.SKIPPED] + states[State.CANCELLED]
    ends: list[End] = []
    if states[State.FAILED]:
        flow.error = flow.error or next(member.outcome for member in ended if member.state == State.FAILED)
        ends += _release(flow, Role.CATCH)
    must_cancel = (states[State.FAILED] and flow.cancel_on_failure) or (states[State.CANCELLED] and flow.sequential)
    if must_cancel and not flow.cancelled:
        ends += _cancel(flow)
    if flow.sequential and not flow.cancelled:
        if flow.failed:
            flow.skipped += flow.pending  # They stay held, for a retry to resume.
        elif flow.pending:
            ends += _release(flow, limit=1)
    # One that finished before its turn would let the link after it overtake.
    if not flow.pending and (flow.started or flow.cancelled):
        return ends + finish(flow)
    _save_counts(flow)
    return ends


def finish(flow: Batch) -> list[End]:
    flow.finished_at = timezone.now()
    flow.prune_at = store_now(get_settings().retention) if flow.root_id == flow.id else None
    if flow.skipped and not (flow.cancelled or flow.allow_failures or flow.sequential):
        # Part of its work was called off, so `then` must not report it done.
        called_off = JobRecord.objects.filter(batch_id=flow.id, role=Role.MEMBER, state=State.CANCELLED)
        flow.cancelled_at = flow.finished_at if called_off.exists() else None
    _save(flow)
    if flow.failed and not flow.allow_failures:
        end = End(flow.id, State.FAILED, flow.error)
    else:
        end = End(flow.id, State.CANCELLED if flow.cancelled else State.SUCCEEDED)
    # A callback is released by a change of its own state, and so once however often the flow finishes.
    ends = _release(flow, Role.THEN) if end.state == State.SUCCEEDED else []
    return [*ends, *_release(flow, Role.FINALLY), *[end] * (flow.root_id != flow.id)]


def uncount(flow: Batch, retried: int) -> None:
    if flow.sequential and flow.finished and not flow.cancelled:
        flow.skipped -= held(flow).count()
    flow.failed -= retried
    flow.finished_at = flow.prune_at = None
    _save(flow)


def _save_counts(flow: Batch) -> None:
    counts = flow.succeeded, flow.failed, flow.skipped, flow.error
    run(f"UPDATE {BATCHES} SET succeeded = %s, failed = %s, skipped = %s, error = %s WHERE id = %s", [*counts, flow.id])


def _save(flow: Batch) -> None:
    changing = ("succeeded", "failed", "skipped", "error", "cancelled_at", "finished_at", "prune_at")
    Batch.objects.filter(id=flow.id).update(**{field: getattr(flow, field) for field in changing})


def _release(flow: Batch, role: int = Role.MEMBER, limit: int | None = None) -> list[End]:
    ends: list[End] = []
    rows = (
        f"SELECT id, connection, queue, envelope, delay, position FROM {RECORDS} "
        f"WHERE batch_id = %s AND role = {role} AND state = {State.HELD}"
    )
    remaining = rows
    while page := run(f"{remaining} ORDER BY position LIMIT {limit or PAGE}{get_dialect().for_update}", [flow.id]):
        ends += requeue([reopened(*row[:-1]) for row in page if row[1]])
        if nested := [row[0] for row in page if not row[1]]:
            JobRecord.objects.filter(id__in=nested).update(state=State.QUEUED)
            Batch.objects.filter(id__in=nested).update(started=True)
            for inner in locked(nested):
                ends += release_members(inner) if inner.pending else finish(inner)
        if limit or len(page) < PAGE:
            break
        remaining = f"{rows} AND position > {page[-1][-1]}"  # Or each page would step over all those before it.
    return ends


def release_members(flow: Batch) -> list[End]:
    return _release(flow, limit=1 if flow.sequential else None)


def cancel(flow: Batch) -> bool:
    def work() -> bool:
        current = next(iter(locked([flow.id])), None)
        if current is None or current.finished or current.cancelled:
            return False
        conclude(_cancel(current))
        flow.refresh_from_db()
        return True

    return despite_deadlocks(work)


def _cancel(flow: Batch) -> list[End]:
    """Members that are in a queue are skipped when they come up, since they may be running."""
    seen_active.clear()
    flow.cancelled_at = timezone.now()
    inner = flow.with_descendants().exclude(id=flow.id)
    # What waits behind a failed link is left for a retry to resume.
    stopped = set(inner.filter(finished_at__isnull=False, failed__gt=0).values_list("id", flat=True))
    paths = inner.filter(finished_at=None).values_list("id", "path")
    ends: list[End] = []
    for ids in pages([flow.id, *(inner_id for inner_id, path in paths if stopped.isdisjoint(path.split("/")))]):
        Batch.objects.filter(id__in=ids, cancelled_at=None).update(cancelled_at=flow.cancelled_at)
        jobs = JobRecord.objects.filter(batch_id__in=ids, role=Role.MEMBER).exclude(connection="")
        # One that is locked is starting or ending, and its worker may be waiting for this flow.
        still = jobs.select_for_update(skip_locked=True).values_list("id", flat=True)
        waiting = [*jobs.filter(state=State.HELD).values_list("id", flat=True), *still.filter(state=State.PARKED)]
        others = jobs.filter(state__in=(State.PARKED, State.QUEUED)).exclude(features="flow")
        stand_aside(sorted(set(others.values_list("id", flat=True)).difference(waiting)))
        ends += [End(job_id, State.CANCELLED, "Its batch was cancelled.") for job_id in waiting]
        for idle in Batch.objects.filter(id__in=ids, started=False, total=F("skipped")):
            ends += finish(idle)
    return ends
