"""Marks tracked jobs as running. Call all of it inside a transaction.

Quick jobs come to an executor in batches, and one transaction marks a whole batch. What it has not reached after a
tenth of a second is unmarked, and only then handed out again. So a job that shows as waiting has certainly not started.
"""

from collections.abc import Callable, Iterable, Sequence

from django_jobs.core.envelope import identify
from django_jobs.db.access import get_dialect
from django_jobs.dispatching.features import State
from django_jobs.dispatching.statements import MARKERS, RECORDS, run, run_for
from django_jobs.models import JobRecord, Marker

_QUEUED, _RUNNING, _SUCCEEDED = int(State.QUEUED), int(State.RUNNING), int(State.SUCCEEDED)
_ONLY_TRACKED = '"features":{"track":'


def markable(bodies: Iterable[str]) -> list[str]:
    """The ids of those that seem to have no other feature, which might keep them from starting."""
    return [identify(body)[0] for body in bodies if _ONLY_TRACKED in body]


def mark_running(
    job_id: str, worker: str, ahead: Sequence[str], is_still_ours: Callable[[], bool]
) -> tuple[int | None, set[str]]:
    """Gives the job's state, and which of the jobs ahead are marked too. CANCELLED if an earlier run was to stop."""
    dialect, ids = get_dialect(), [job_id, *ahead]
    is_cancelled = f"EXISTS (SELECT 1 FROM {MARKERS} WHERE kind = %s AND {MARKERS}.key = {RECORDS}.id)"
    select = f"SELECT id, state, features, starts, last_start, {dialect.now}, {is_cancelled} FROM {RECORDS}"
    found = run_for(ids, f"{select} WHERE id IN (%s) ORDER BY id{dialect.for_update}", Marker.Kind.CANCEL.value)
    rows = {row[0]: row[1:] for row in found}
    if job_id not in rows:
        return None, set()
    state, _, starts, last_start, now, is_to_stop = rows.pop(job_id)
    if state >= _SUCCEEDED or is_to_stop:
        return (state if state >= _SUCCEEDED else State.CANCELLED), set()
    # Asked with the rows locked, so that unmark() cannot come first.
    fresh = rows.items() if rows and is_still_ours() else ()
    marked = [other for other, row in fresh if row[:4] == (_QUEUED, "track", None, None) and not row[5]]
    if last_start:
        run(f"UPDATE {RECORDS} SET starts = %s WHERE id = %s", [f"{starts or ''}{last_start}\n", job_id])
    update = f"UPDATE {RECORDS} SET state = {_RUNNING}, last_start = %s WHERE id IN (%s)"
    run_for([job_id, *marked], update, f"{int(now)} {worker}")
    return _RUNNING, set(marked)


def unmark(ids: Sequence[str], worker: str) -> None:
    """That worker has not started these jobs, and now never will."""
    records = JobRecord.objects.filter(id__in=ids)
    list(records.order_by("id").select_for_update().values_list("id"))
    its_own = records.filter(state=State.RUNNING, starts=None, last_start__endswith=f" {worker}")
    its_own.update(state=State.QUEUED, last_start=None)
