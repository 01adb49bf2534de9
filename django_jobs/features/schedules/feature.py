from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from django_jobs.core.attempt import Attempt
from django_jobs.db.access import transact
from django_jobs.features.schedules.runs import locked_run_id, statuses_of
from django_jobs.lifecycle.cancelling import step_aside
from django_jobs.lifecycle.features import Feature
from django_jobs.lifecycle.outcome import Ending, Outcome
from django_jobs.lifecycle.records import Record
from django_jobs.models import Batch, JobRecord, ScheduleState

_BUSY = Outcome(Ending.POSTPONED, "another run of its schedule has not ended", delay=2)


class ScheduleFeature(Feature):
    """Keeps a retried run of a schedule from overlapping the schedule's present run, and remembers how that ended."""

    name = "schedule"

    def is_valid(self, header: Any) -> bool:
        match header:
            case {"key": str(), "for": int(), "overlap": bool()}:
                return True
        return False

    def can_start_ahead(self, header: Any) -> bool:
        return False

    def on_prune(self, records: Sequence[Record]) -> None:
        flows = Batch.objects.filter(id__in={record.batch_id for record in records if record.batch_id})
        run_ids = {record.id for record in records if not record.batch_id} | {*flows.values_list("root_id", flat=True)}
        last_runs = ScheduleState.objects.filter(run_id__in=run_ids).values_list("run_id", flat=True)
        by_status = defaultdict(list)
        for run_id, status in statuses_of(list(last_runs)).items():
            if status != "unfinished":
                by_status[status].append(run_id)
        # The first status stays, because a flow is pruned in pages and its failed job may be in the first.
        for status, ids in by_status.items():
            ScheduleState.objects.filter(run_id__in=ids, run_status=None).update(run_status=status)

    def before_run(self, attempt: Attempt, header: Any) -> Outcome | None:
        if header["overlap"] or not attempt.envelope.get("retried"):
            return None
        if transact(partial(_become_the_present_run, attempt.id, header["key"])):
            return None
        # Free the job's slot while it waits: the run that it waits for may need that slot.
        transact(partial(step_aside, [attempt.id]))
        return _BUSY


def _become_the_present_run(job_id: str, key: str) -> bool:
    flow = JobRecord.objects.filter(id=job_id).values("batch_id")
    own = Batch.objects.filter(id__in=flow).values_list("root_id", flat=True).first() or job_id
    last = locked_run_id(key)
    if last and last != own and statuses_of([last]).get(last) == "unfinished":
        return False
    ScheduleState.objects.filter(key=key).update(run_id=own, run_status=None)
    return True
