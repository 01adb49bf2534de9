from collections import defaultdict
from collections.abc import Iterable, Sequence
from time import monotonic
from typing import Any

from django_jobs.core.attempt import Attempt
from django_jobs.dispatching.features import Concluded, End, Feature, State, Veto
from django_jobs.dispatching.statements import BATCHES, run
from django_jobs.features.flows import progression
from django_jobs.models import JobRecord

# Quick members share one look at their batch for this long.
_TRUSTED_FOR = 0.02
# In its record until it ends. Someone who retries a member of a cancelled batch means it to run.
_WANTED = "It was retried after its batch was cancelled."


def _members_by_flow(records: Sequence[Concluded]) -> dict[str, list[Concluded]]:
    members = defaultdict(list)
    for record in records:
        if record.role == JobRecord.Role.MEMBER:
            members[record.batch_id].append(record)
    return members


class FlowFeature(Feature):
    def start(self, attempt: Attempt, header: Any) -> Veto | None:
        flow_id = header.get("member") or header.get("chain")
        if not flow_id:
            return None
        now, seen = monotonic(), progression.seen_active
        if now - seen.get(flow_id, -_TRUSTED_FOR) < _TRUSTED_FOR:
            return None
        if run(f"SELECT 1 FROM {BATCHES} WHERE id = %s AND cancelled_at IS NOT NULL", [flow_id]):
            record = JobRecord.objects.filter(id=attempt.id, outcome=_WANTED)
            is_wanted = "retried" in attempt.envelope and record.exists()
            return None if is_wanted else Veto("Its batch was cancelled.", State.CANCELLED)
        if len(seen) > 1000:
            seen.clear()
        seen[flow_id] = now
        return None

    def conclude(self, records: Sequence[Concluded]) -> Iterable[End]:
        members = _members_by_flow(records)
        flows = progression.locked(members)
        # Innermost first, since an outer flow may cancel the inner ones that were just read.
        flows.sort(key=lambda flow: -len(flow.path))
        # Locked now and counted later, so that a job's keys are free before its chain queues the next link.
        return (end for flow in flows for end in progression.count(flow, members[flow.id]))

    def reopen(self, records: Sequence[Concluded]) -> Iterable[str]:
        members = _members_by_flow(records)
        for flow in progression.locked(members):
            progression.uncount(flow, len(members[flow.id]))
            if flow.cancelled:
                JobRecord.objects.filter(id__in=[record.id for record in members[flow.id]]).update(outcome=_WANTED)
        return list(members)
