"""Reads a batch or chain with its members, as many as fit on a page."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from django.db.models import OuterRef, QuerySet, Subquery

from django_jobs.db.access import translate_errors
from django_jobs.lifecycle.states import State
from django_jobs.models import Batch, JobRecord

Role = JobRecord.Role

DEPTH = 4
SHOWN_WHOLE = 50  # A flow with more members than this shows only the first few in each state.
SHOWN_PER_STATE = 10
_MOST_NODES = 300
_MOST_CALLBACKS = 10_000
_STATES_BY_IMPORTANCE = (
    *(State.FAILED, State.RUNNING, State.QUEUED, State.BLOCKED),
    *(State.PENDING, State.CANCELLED, State.SKIPPED, State.SUCCEEDED),
)


@dataclass
class Node:
    record: JobRecord | None
    flow: Batch | None = None
    children: list["Node"] = field(default_factory=list)

    def job_ids(self) -> Iterator[str]:
        if self.record and not self.flow:
            yield self.record.id
        for child in self.children:
            yield from child.job_ids()

    @property
    def hidden_members(self) -> int:
        shown = sum(child.record is not None and child.record.role == Role.MEMBER for child in self.children)
        return self.flow.total - shown if self.flow else 0


def tree_of(flow: Batch) -> Node:
    """Return the flow as a tree. This takes two queries for each level."""
    root = Node(None, flow)
    nodes: dict[str, Node] = {}
    with translate_errors():
        level, records = {flow.id: root}, _whole([flow.id]) if flow.total <= SHOWN_WHOLE else _sample(flow)
        for depth in range(1, DEPTH + 1):
            inner = Batch.objects.defer("options").in_bulk([record.id for record in records if not record.connection])
            for record in records:
                nodes[record.id] = Node(record, inner.get(record.id))
                level[record.batch_id].children.append(nodes[record.id])
            room = (_MOST_NODES - len(nodes)) * (depth < DEPTH)
            small = (each for each in inner.values() if each.total <= SHOWN_WHOLE)
            level = {each.id: nodes[each.id] for each in small if (room := room - each.total - 1) >= 0}
            records = _whole(list(level))
    return root


def callback_states(root_ids: Collection[str]) -> dict[str, set[int]]:
    """Return, for each flow of these trees, the states of the callbacks in it that have failed or are under way."""
    flows = Batch.objects.filter(root_id__in=root_ids)
    unsettled = (State.BLOCKED, State.QUEUED, State.RUNNING, State.FAILED)
    callbacks = JobRecord.objects.filter(batch_id__in=flows.values("id"), role__gt=Role.MEMBER, state__in=unsettled)
    path = Batch.objects.filter(id=OuterRef("batch_id")).values("path")
    states = defaultdict(set)
    for flow_ids, state in callbacks.values_list(Subquery(path), "state")[:_MOST_CALLBACKS]:
        for flow_id in flow_ids.strip("/").split("/"):
            states[flow_id].add(state)
    return states


def _whole(flow_ids: list[str]) -> list[JobRecord]:
    return list(_light().filter(batch_id__in=flow_ids).order_by("role", "position"))


def _sample(flow: Batch) -> list[JobRecord]:
    records = _light().filter(batch_id=flow.id).order_by("position")
    members = [
        record
        for state in _STATES_BY_IMPORTANCE
        for record in records.filter(role=Role.MEMBER, state=state)[:SHOWN_PER_STATE]
    ]
    if flow.sequential:
        members.sort(key=lambda record: record.position)
    return [*members, *records.filter(role__gt=Role.MEMBER).order_by("role")]


def _light() -> QuerySet[JobRecord]:
    return JobRecord.objects.only("name", "connection", "queue", "features", "state", "batch_id", "role", "position")
