from collections.abc import Iterable, Sequence
from typing import Any

from django_jobs.core import envelope
from django_jobs.core.attempt import Attempt
from django_jobs.core.definition import Definition
from django_jobs.core.options import OptionValues
from django_jobs.db.access import transact
from django_jobs.dispatching.features import Concluded, End, Feature, HeaderBuilder, State, Veto
from django_jobs.dispatching.records import state_of
from django_jobs.dispatching.starts import mark_running, markable
from django_jobs.models import JobRecord, Marker

_CANCELLED = Veto("It was cancelled.", State.CANCELLED)


class TrackFeature(Feature):
    def header_builder(self, definition: Definition, options: OptionValues, connection: str) -> HeaderBuilder:
        return lambda job: options["track"]

    def started(self, attempt: Attempt, header: Any) -> Veto | None:
        environment = attempt.environment
        if "errors" in attempt.envelope:  # Its failed job had the last of them, or a crash kept them from the record.
            transact(lambda: _keep_errors(attempt, header))
        if environment.marked_ahead and attempt.id in environment.marked_ahead:
            environment.marked_ahead.remove(attempt.id)
            return None
        state, marked = transact(lambda: _mark_running(attempt))
        if environment.marked_ahead is None:
            environment.marked_ahead = marked
        if state == State.CANCELLED and state_of(attempt.id) != State.CANCELLED:
            return _CANCELLED
        # A record is written with its dispatch, so one that is gone was pruned: it may have been cancelled.
        is_revived = state is None and attempt.envelope.get("retried")
        return None if state == State.RUNNING or is_revived else Veto("it has ended already")

    def suspend(self, attempt: Attempt, header: Any) -> Iterable[End]:
        JobRecord.objects.filter(id=attempt.id, state=State.RUNNING).update(state=State.QUEUED)
        _keep_errors(attempt, header)
        is_cancelled = Marker.objects.filter(kind=Marker.Kind.CANCEL, key=attempt.id).exists()
        return [End(attempt.id, State.CANCELLED, _CANCELLED.reason)] if is_cancelled else []

    def conclude(self, records: Sequence[Concluded]) -> Iterable[End]:
        # There are few requests, so reading them all costs less than naming every job.
        ended, requests = {record.id for record in records}, Marker.objects.filter(kind=Marker.Kind.CANCEL)
        if ids := [marker_id for marker_id, key in requests.values_list("id", "key") if key in ended]:
            Marker.objects.filter(id__in=ids).delete()
        return ()


def _mark_running(attempt: Attempt) -> tuple[int | None, set[str]]:
    environment = attempt.environment
    ahead = markable(environment.upcoming()) if environment.marked_ahead is None else []
    return mark_running(attempt.id, attempt.worker, ahead, lambda: bool(environment.upcoming()))


def _keep_errors(attempt: Attempt, header: Any) -> None:
    if header == "full" and "errors" in attempt.envelope:
        JobRecord.objects.filter(id=attempt.id).update(copy=envelope.dumps(attempt.envelope))
