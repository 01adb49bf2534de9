"""debounce: each dispatch adds a hold and takes no lock. A job runs only if its hold is the last of its burst.

Holds are ordered by id. A hold's `until` is the end of its burst, or NULL without max_wait. A failed job keeps its
hold, so that a retry can tell whether a later dispatch has run.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from django.db.models import Max, QuerySet

from django_jobs.core import envelope
from django_jobs.core.definition import Definition
from django_jobs.core.envelope import Envelope
from django_jobs.core.options import OptionValues
from django_jobs.db.access import get_dialect, store_now, transact, translate_errors
from django_jobs.dispatching.pending import HeaderBuilder, PendingJob
from django_jobs.features.limits import duplicates, holds
from django_jobs.features.limits.holds import FAILED, QUEUED, RUNNING, SPENT, HoldRow
from django_jobs.features.limits.keys import is_label, key_maker
from django_jobs.lifecycle import records, states
from django_jobs.lifecycle.features import Decision, Feature, FollowUp
from django_jobs.lifecycle.outcome import discarded
from django_jobs.lifecycle.records import Record
from django_jobs.models import Duplicate, FailedJob, Hold
from django_jobs.models.paging import PAGE

_DEBOUNCE = Hold.Kind.DEBOUNCE
_CHECK_FAILED_EVERY = 86400


class DebounceFeature(Feature):
    name = "debounce"
    records_start = True

    def header_builder(self, definition: Definition, options: OptionValues, connection: str) -> HeaderBuilder | None:
        if not (debounce := options["debounce"]):
            return None
        key = key_maker(_DEBOUNCE, definition, debounce.key, is_secret=options["encrypt"])
        return lambda job: key(job) | {"wait": debounce.wait, "max_wait": debounce.max_wait}

    def is_valid(self, header: Any) -> bool:
        match header:
            case {"key": key, "wait": wait, "max_wait": max_wait}:
                has_key = holds.is_key(key) and is_label(header.get("label"))
                return has_key and holds.is_amount(wait) and holds.is_amount(max_wait or 0)
        return False

    def can_start_ahead(self, header: Any) -> bool:
        return False  # A start supersedes earlier jobs, and that cannot be undone.

    def before_queue(self, pending_jobs: Sequence[PendingJob]) -> None:
        now = get_dialect().read_clock()
        bursts: dict[str, int | None] = {}
        new = []
        for pending in (each for each in pending_jobs if not each.is_retry):
            header = pending.headers["debounce"]
            key, wait = header["key"], header["wait"]
            if key not in bursts:
                bursts[key] = _end_of_burst(key, now, header["max_wait"]) if header["max_wait"] else None
            # A duplicate that is dispatched again gets its old hold id, so that it supersedes no later dispatch.
            hold_id, until = header.pop("hold", None), bursts[key]
            pending.rewrite(max(pending.message.delay, wait if until is None else min(wait, (until - now) / 1000)))
            new.append(
                Hold(
                    id=hold_id,
                    kind=_DEBOUNCE,
                    name=pending.name,
                    key=key,
                    job_id=pending.id,
                    until=until,
                    label=header.get("label"),
                    due_at=envelope.timestamp(pending.message.delay),
                )
            )
        holds.delete(hold.id for hold in new if hold.id)
        holds.insert(new)

    def before_start(self, envelopes: Sequence[Envelope]) -> Decision | None:
        [stored] = envelopes
        holds.lock_keys([stored["features"]["debounce"]["key"]], group="unique ")
        own = next(iter(holds.of_jobs([stored["id"]], _DEBOUNCE)), None)
        if own is None:
            return None  # An operator has cleared its hold.
        if own.state == SPENT or _later(own).filter(state=QUEUED, until=own.until).exists():
            _keep_as_duplicate(stored, own)
            veto = discarded(stored["id"], states.SKIPPED, "A later dispatch took its place.")
            return Decision({stored["id"]: veto}, lambda started: None)
        return Decision({}, lambda started: _supersede_earlier(own, started))

    def on_step_aside(self, records: Sequence[Record]) -> None:
        holds.delete((hold.id for hold in holds.of_jobs([each.id for each in records], _DEBOUNCE)), if_state=QUEUED)

    def on_finish(self, records: Sequence[Record]) -> FollowUp | None:
        failed = {record.id for record in records if record.state == states.FAILED}
        own = holds.of_jobs([record.id for record in records], _DEBOUNCE)
        holds.delete(hold.id for hold in own if hold.job_id not in failed)
        if kept := [hold.id for hold in own if hold.job_id in failed]:
            Hold.objects.filter(id__in=kept).exclude(state=SPENT).update(state=FAILED)
            Hold.objects.filter(id__in=kept).update(look_at=store_now(_CHECK_FAILED_EVERY))
        return duplicates.settle(records)

    def before_retry(self, pending_jobs: Sequence[PendingJob]) -> Mapping[str, str]:
        own = holds.of_jobs([pending.id for pending in pending_jobs], _DEBOUNCE)
        reason = (
            "A later dispatch has the same debounce key, and the old arguments would undo its work. Delete this job."
        )
        return {hold.job_id: reason for hold in own if hold.state == SPENT or _later(hold).exists()}

    def on_retry(self, records: Sequence[Record]) -> Iterable[str]:
        own = holds.of_jobs([record.id for record in records], _DEBOUNCE)
        Hold.objects.filter(id__in=[hold.id for hold in own], state=FAILED).update(state=QUEUED, look_at=None)
        return ()

    def sweep(self) -> bool:
        """Delete the holds of failed jobs that have been deleted."""
        with translate_errors():
            due = Hold.objects.filter(look_at__lte=store_now(), kind=_DEBOUNCE).values_list("id", "job_id")
            job_ids = dict(due[:PAGE])
        if job_ids:
            transact(lambda: _forget_deleted(job_ids))
        return len(job_ids) == PAGE


def _forget_deleted(job_ids: Mapping[int, str]) -> None:
    failed = set(FailedJob.objects.filter(job_id__in=job_ids.values()).values_list("job_id", flat=True))
    rows = Hold.objects.filter(id__in=job_ids, look_at__isnull=False)
    rows.exclude(job_id__in=failed).delete()
    rows.update(look_at=store_now(_CHECK_FAILED_EVERY))


def _end_of_burst(key: str, now: int, max_wait: float) -> int:
    # A burst takes no more jobs after its end, or a steady stream would supersede every job before it started.
    longest = now + round(max_wait * 1000)
    open_burst = Hold.objects.filter(key=key, state=QUEUED, until__gt=now, until__lte=longest)
    return open_burst.aggregate(end=Max("until"))["end"] or longest


def _later(own: HoldRow) -> QuerySet[Hold]:
    return Hold.objects.filter(key=own.key, id__gt=own.id)


def _keep_as_duplicate(stored: Envelope, own: HoldRow) -> None:
    # The key's index is in the order of ids only within one state and rank.
    later = _later(own).filter(rank=0).order_by("-id").values_list("id", "job_id")
    if latest := [hold for state in (QUEUED, RUNNING) for hold in later.filter(state=state)[:1]]:
        _, owner_id = max(latest)
        [record] = records.read([stored["id"]])
        place = {"batch_id": record.batch_id, "connection": record.connection, "queue": record.queue}
        body = envelope.dumps(stored)
        duplicates.keep(
            [Duplicate(id=record.id, owner_id=owner_id, key=own.key, hold_id=own.id, envelope=body, **place)]
        )


def _supersede_earlier(own: HoldRow, started: Collection[str]) -> None:
    """No earlier dispatch may run after this job, whether it is queued, waits for a retry or has failed."""
    if own.job_id in started:
        earlier = Hold.objects.filter(key=own.key, id__lt=own.id, state__in=(QUEUED, RUNNING, FAILED))
        holds.set_state(earlier.values_list("id", flat=True), SPENT)
        holds.set_state([own.id], RUNNING)
        Duplicate.objects.filter(key=own.key, hold_id__lt=own.id).exclude(owner_id=own.job_id).delete()
