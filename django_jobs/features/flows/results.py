"""Reads the results of a flow's tracked members."""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

from django.db.models import QuerySet

from django_jobs.exceptions import NotTracked
from django_jobs.features.tracking.results import decode_result
from django_jobs.lifecycle.states import SKIPPED, SUCCEEDED, State
from django_jobs.models import Batch, JobRecord
from django_jobs.models.paging import PAGE

_COLUMNS = ("id", "name", "connection", "features", "state", "outcome", "position")


def results(flow: Batch) -> Iterator[Any]:
    """Yield a result for each member, in order. It is None for a member that has not succeeded."""
    members = _members(flow.id).order_by("position")
    # The index is ordered by state first, so only a page with both of its bounds can be read without a full sort.
    starts = list(islice(members.values_list("position", flat=True).iterator(), 0, None, PAGE))
    if flow.total and not starts:
        raise NotTracked(f"The results of {flow} have been pruned. They are kept for JOBS['RETENTION'].")
    for start, end in pairwise([*starts, 2**62]):
        page = members.filter(position__gte=start, position__lt=end)
        yield from map(_result_of, page.values_list(*_COLUMNS, named=True))


def result_of_flow(flow_id: str) -> Any:
    """Return the result of a chain's last link, or a list of the results of a batch."""
    flow = Batch.objects.get(id=flow_id)
    return previous_result(flow_id) if flow.sequential else list(results(flow))


def previous_result(chain_id: str) -> Any:
    """Return the result of the link that ended last, or None if no link has ended."""
    links = _members(chain_id).order_by("-position").values_list(*_COLUMNS, named=True)
    latest = [link for state in (SUCCEEDED, SKIPPED) if (link := links.filter(state=state).first())]
    return _result_of(max(latest, key=lambda link: link.position)) if latest else None


def _members(flow_id: str) -> QuerySet[JobRecord]:
    return JobRecord.objects.filter(batch_id=flow_id, role=JobRecord.Role.MEMBER, state__in=State.values)


def _result_of(member: Any) -> Any:
    if member.connection and "track" not in member.features.split():
        raise NotTracked(f"The result of {member.name} is not kept. Pass track=True to the job, or to dispatch().")
    if member.state != SUCCEEDED:
        return None
    return decode_result(member.outcome) if member.connection else result_of_flow(member.id)
