"""debounce: each dispatch adds a row and takes no lock. A job runs only if its row is the last of its burst."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.db.models import Max, QuerySet

from django_jobs.core.attempt import Attempt
from django_jobs.core.definition import Definition
from django_jobs.core.options import OptionValues
from django_jobs.db.access import get_dialect, transact
from django_jobs.dispatching.features import Concluded, End, Feature, HeaderBuilder, PendingJob, State, Veto
from django_jobs.features.limits.keys import key_maker, release_holds
from django_jobs.models import Hold
from django_jobs.models.paging import pages

_NEVER = 2**62


class DebounceFeature(Feature):
    """A row's rank is the end of its burst."""

    def header_builder(self, definition: Definition, options: OptionValues, connection: str) -> HeaderBuilder:
        debounce = options["debounce"]
        key = key_maker(Hold.Kind.DEBOUNCE, definition, debounce.key, is_secret=options["encrypt"])
        return lambda job: {"key": key(job), "wait": debounce.wait, "max_wait": debounce.max_wait}

    def admit(self, pending_jobs: Sequence[PendingJob]) -> None:
        now = get_dialect().read_clock()
        bursts: dict[str, int] = {}
        holds = []
        # A retry has old arguments, and must not supersede newer ones.
        for pending in (pending for pending in pending_jobs if not pending.is_retry):
            key, wait, max_wait = (pending.headers["debounce"][part] for part in ("key", "wait", "max_wait"))
            if key not in bursts:
                bursts[key] = _end_of_burst(key, now, max_wait) if max_wait else _NEVER
            pending.rewrite(max(pending.message.delay, min(wait, (bursts[key] - now) / 1000)))
            holds.append(Hold(kind=Hold.Kind.DEBOUNCE, name=pending.name, key=key, job_id=pending.id, rank=bursts[key]))
        Hold.objects.bulk_create(holds)

    def start(self, attempt: Attempt, header: Any) -> Veto | None:
        if attempt.envelope.get("retried") or transact(lambda: _is_last(attempt.id)):
            return None
        return Veto("A later dispatch took its place.", State.SKIPPED)

    def started(self, attempt: Attempt, header: Any) -> Veto | None:
        """A retry, or a job of an earlier burst, must not run after this one. Until now, a limit could have held it."""
        mine = Hold.objects.filter(job_id=attempt.id, kind=Hold.Kind.DEBOUNCE).values("id")[:1]
        live = Hold.objects.filter(key=header["key"], state__in=(Hold.State.INVITED, Hold.State.RUNNING))
        transact(lambda: _supersede(live.filter(id__lt=mine)))
        return None

    def forfeit(self, records: Sequence[Concluded]) -> None:
        release_holds(Hold.Kind.DEBOUNCE, records, state=Hold.State.INVITED)

    def conclude(self, records: Sequence[Concluded]) -> Iterable[End]:
        release_holds(Hold.Kind.DEBOUNCE, records)
        return ()


def _end_of_burst(key: str, now: int, max_wait: float) -> int:
    # Past its end a burst takes no more, or a steady stream would supersede every job before it started.
    open_burst = Hold.objects.filter(key=key, state=Hold.State.INVITED, rank__gt=now, rank__lt=_NEVER)
    return open_burst.aggregate(end=Max("rank"))["end"] or now + round(max_wait * 1000)


def _is_last(job_id: str) -> bool:
    mine = Hold.objects.filter(job_id=job_id, kind=Hold.Kind.DEBOUNCE).first()
    if mine is None or mine.state == Hold.State.SPENT:
        return mine is None  # An operator has cleared it.
    burst = Hold.objects.filter(key=mine.key, state=Hold.State.INVITED, rank=mine.rank)
    if burst.filter(id__gt=mine.id).exists():
        return False
    _supersede(burst.filter(id__lt=mine.id))
    # A later job may have started since its row was read.
    return bool(Hold.objects.filter(id=mine.id).exclude(state=Hold.State.SPENT).update(state=Hold.State.RUNNING))


def _supersede(holds: QuerySet[Hold]) -> None:
    """Their jobs stand down when they come up."""
    for page in pages(list(holds.values_list("id", flat=True))):
        Hold.objects.filter(id__in=page).update(state=Hold.State.SPENT)
