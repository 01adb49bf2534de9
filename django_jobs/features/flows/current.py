"""What current_job() knows of the job's batch and chain."""

from collections.abc import Iterable
from typing import Any

from asgiref.sync import sync_to_async
from django.db.models import F, Max, Min
from django.utils.asyncio import async_unsafe

from django_jobs.core.attempt import Attempt, RunHook
from django_jobs.features.flows import state
from django_jobs.features.flows.building import Builder, Place, Row
from django_jobs.features.flows.declaring import Member, links_of
from django_jobs.features.flows.filling import next_position, write_rows
from django_jobs.features.flows.progression import members
from django_jobs.features.flows.results import previous_result
from django_jobs.lifecycle.states import ENDED, PENDING
from django_jobs.lifecycle.transitions import finish
from django_jobs.models import Batch, JobRecord

_FAR_BACK = -(2**40)


def batch_of(attempt: Attempt) -> Batch | None:
    batch_id = (attempt.header("flow") or {}).get("batch")
    return _read(batch_id) if batch_id else None


@async_unsafe("In an async job, use `await current_job().abatch()` or `await current_job().aerror()`.")
def _read(batch_id: str) -> Batch | None:
    return Batch.objects.filter(id=batch_id).first()


def chain_of(attempt: Attempt) -> "RunningChain | None":
    return attempt.hook(RunningChain) if "chain" in (attempt.header("flow") or {}) else None


class RunningChain(RunHook):
    """New links join the chain when this link succeeds, so a retry does not add them twice."""

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self.id: str = attempt.header("flow")["chain"]
        self._additions: list[tuple[bool, int, list[Row]]] = []

    @property
    def previous_result(self) -> Any:
        """What the link before this one returned, if it was tracked. None in the first link."""
        return previous_result(self.id)

    async def aprevious_result(self) -> Any:
        return await sync_to_async(previous_result)(self.id)

    def append(self, *links: Member | Iterable[Member]) -> None:
        """Run these after the chain's last link."""
        self._add(links_of(links), goes_next=False)

    def prepend(self, *links: Member | Iterable[Member]) -> None:
        """Run these right after this link."""
        self._add(links_of(links), goes_next=True)

    async def aappend(self, *links: Member | Iterable[Member]) -> None:
        await sync_to_async(self.append)(*links)

    async def aprepend(self, *links: Member | Iterable[Member]) -> None:
        await sync_to_async(self.prepend)(*links)

    @async_unsafe("In an async job, use `await current_job().chain.aappend(...)` or `aprepend(...)`.")
    def _add(self, links: Iterable[Member], goes_next: bool) -> None:
        self.attempt.additions += 1
        chain = Batch.objects.get(id=self.id)
        place = Place(chain, self.attempt.header("flow")["batch"], chain.path.count("/"))
        before = chain.total
        rows = list(Builder.adding_to(chain).members(links, place))
        self._additions.append((goes_next, chain.total - before, rows))

    def commit(self) -> None:
        for goes_next, count, rows in self._additions:
            chain = state.lock_one(self.id)
            if chain is None or chain.cancelled:
                return
            if goes_next:
                _move_ended_links_back(self.id)
            first = (members(self.id, PENDING).aggregate(first=Min("position"))["first"] or 0) - count
            ends = write_rows(rows, self.id, first if goes_next else next_position(self.id))
            Batch.objects.filter(id=self.id).update(total=F("total") + count)
            finish(ends)


def _move_ended_links_back(chain_id: str) -> None:
    """Make room before the pending links, so that positions stay in the order of running. A link moves only once."""
    ended = JobRecord.objects.filter(batch_id=chain_id, role=JobRecord.Role.MEMBER, state__in=ENDED)
    recent, moved = ended.filter(position__gt=_FAR_BACK // 2), ended.filter(position__lte=_FAR_BACK // 2)
    if (first := recent.aggregate(first=Min("position"))["first"]) is not None:
        ends = (moved.filter(state=each).aggregate(last=Max("position"))["last"] or _FAR_BACK for each in ENDED)
        recent.update(position=F("position") + (max(ends) + 1 - first))
