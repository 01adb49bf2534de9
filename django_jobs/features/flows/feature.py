from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from django_jobs.core.attempt import Attempt
from django_jobs.features.flows import cancelling, progression, state
from django_jobs.lifecycle.features import Feature, FollowUp
from django_jobs.lifecycle.outcome import Outcome, discarded
from django_jobs.lifecycle.records import Record
from django_jobs.lifecycle.states import CANCELLED
from django_jobs.models import JobRecord


class FlowFeature(Feature):
    """Counts the members of chains and batches as they end, and queues what comes next."""

    name = "flow"

    def is_valid(self, header: Any) -> bool:
        return isinstance(header, dict) and all(isinstance(flow_id, str | None) for flow_id in header.values())

    def before_run(self, attempt: Attempt, header: Any) -> Outcome | None:
        flow_id = header.get("member") or header.get("chain")  # A callback has neither, and is never cancelled.
        if flow_id and cancelling.is_cancelled(flow_id, attempt) and not cancelling.is_exempt(attempt):
            return discarded(attempt.id, CANCELLED, state.CANCEL_REASON)
        return None

    def on_finish(self, records: Sequence[Record]) -> FollowUp:
        members = _members_by_flow(records)
        flows = state.lock(members)
        cancelling.forget_exemptions([member.id for flow in flows if flow.cancelled for member in members[flow.id]])
        return partial(progression.advance, flows, members)

    def on_retry(self, records: Sequence[Record]) -> Iterable[str]:
        members = _members_by_flow(records)
        for flow in state.lock(members):
            progression.reopen(flow, retried=len(members[flow.id]))
            if flow.cancelled:  # Someone who retries a member of a cancelled batch wants it to run.
                cancelling.exempt([member.id for member in members[flow.id]])
        return list(members)  # A nested flow has a record of its own, which failed together with its member.


def _members_by_flow(records: Sequence[Record]) -> dict[str, list[Record]]:
    members = defaultdict(list)
    for record in records:
        if record.role == JobRecord.Role.MEMBER:
            members[record.batch_id].append(record)
    return members
