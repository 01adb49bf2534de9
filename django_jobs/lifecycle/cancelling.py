"""Cancels jobs, and frees the keys of jobs that will not start soon. Call each function in a transaction."""

from collections.abc import Iterable, Sequence

from django_jobs.dispatching.sending import cancel_on_rollback
from django_jobs.lifecycle import cancel_requests, records
from django_jobs.lifecycle.features import by_feature
from django_jobs.lifecycle.outcome import End
from django_jobs.lifecycle.states import BLOCKED, CANCELLED, QUEUED, RUNNING
from django_jobs.lifecycle.transitions import finish
from django_jobs.models.paging import pages

REASON = "It was cancelled."


def cancel(job_id: str) -> bool:
    """End a waiting job, or ask the worker of a running one to interrupt it. Return False if the job has ended."""
    if running := [record for record in records.lock([job_id]) if record.state == RUNNING]:
        interrupts = all(feature.is_interrupted_by_cancel for feature, _ in by_feature(running))
        cancel_requests.add(job_id, interrupts=interrupts)
        return True
    return cancel_waiting(job_id)


def cancel_waiting(job_id: str) -> bool:
    """End a job that no worker has."""
    return bool(finish([End(job_id, CANCELLED, REASON, announces=True)]))


def cancel_if_rolled_back(new_ids: Iterable[str]) -> None:
    """Cancel these new jobs if a transaction that is open on another database rolls back."""
    cancel_on_rollback(_cancel_rolled_back, new_ids)


def _cancel_rolled_back(ids: Sequence[str]) -> None:
    finish([End(job_id, CANCELLED, "Its transaction was rolled back.") for job_id in ids])


def step_aside(ids: Sequence[str]) -> None:
    """Tell the features that these jobs will not start soon.

    The records are not locked, because a worker that has locked one may be waiting for a lock of the caller's.
    """
    for page in pages(ids):
        waiting = [record for record in records.read(page) if record.state in (BLOCKED, QUEUED)]
        for feature, its_records in by_feature(waiting):
            feature.on_step_aside(its_records)
