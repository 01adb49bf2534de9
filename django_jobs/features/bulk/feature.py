"""@bulk_job. Each item is a job with a record, and most are blocked, so they have no message.

Items that may share a call form a group. A few of them are leaders: a leader's message is due when a call is. The
worker that starts a leader takes the group's oldest items as followers, and the leader's run handles them all.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from django_jobs.core import codec
from django_jobs.core.context import capture_context
from django_jobs.core.definition import BoundJob, Definition
from django_jobs.core.envelope import Envelope
from django_jobs.core.limits import digest
from django_jobs.core.options import OptionValues
from django_jobs.dispatching.pending import HeaderBuilder, PendingJob
from django_jobs.drivers import get_driver
from django_jobs.features.bulk import arriving, calls, gathering, rows
from django_jobs.features.bulk.declaring import LARGEST_SIZE, BulkDefinition
from django_jobs.features.limits.holds import is_amount
from django_jobs.lifecycle.features import Decision, Feature
from django_jobs.lifecycle.outcome import STALE, Ending, Outcome
from django_jobs.lifecycle.records import Record


class BulkFeature(Feature):
    name = calls.NAME
    records_start = shares_runs = True
    is_interrupted_by_cancel = False  # The other items of the call would have to run again.

    def header_builder(self, definition: Definition, options: OptionValues, connection: str) -> HeaderBuilder | None:
        if not isinstance(definition, BulkDefinition):
            return None
        definition.refuse_conflicts(options)
        if get_driver(connection).runs_inline:  # The sync driver cannot wait, so each item has a call of its own.
            return None
        return partial(_header, definition, options["encrypt"])

    def is_valid(self, header: Any) -> bool:
        match header:
            case {"size": int(size), "wait": int(wait), "key": str()}:
                return 0 < size <= LARGEST_SIZE and is_amount(wait)
        return False

    def can_start_ahead(self, header: Any) -> bool:
        return False

    def before_queue(self, pending_jobs: Sequence[PendingJob]) -> None:
        arriving.add(pending_jobs)

    def before_start(self, envelopes: Sequence[Envelope]) -> Decision | None:
        [job_id] = [stored["id"] for stored in envelopes]
        if not (found := rows.of_jobs([job_id])):
            return None
        [row] = found
        if row.leads_its_call:
            return Decision({}, lambda started: calls.start(job_id) if job_id in started else None)
        if row.is_in_a_call:
            return Decision({job_id: STALE}, lambda started: None)
        group = gathering.Gathering(row)
        if delay := group.postpone():
            veto = Outcome(Ending.POSTPONED, "it waits for more items", delay=delay)
            return Decision({job_id: veto}, lambda started: None)
        return Decision({}, lambda started: group.start_call() if job_id in started else None)

    def on_put_back(self, stored: Envelope) -> None:
        calls.put_back(stored["id"])

    def split(self, job_id: str) -> int:
        return calls.split(job_id)

    def on_finish(self, records: Sequence[Record]) -> None:
        calls.forget(records)

    def sweep(self) -> bool:
        return gathering.sweep()


def _header(definition: BulkDefinition, is_secret: bool, job: BoundJob) -> dict[str, Any]:
    key, context = "", capture_context(for_a_key=True)
    if definition.key or context:
        encoded = codec.encode_named({"key": definition.key and definition.key(job.arguments)}, definition.path, "bulk")
        key = digest(context, encoded=encoded, is_secret=is_secret)
    return {"size": definition.size, "wait": round(definition.wait * 1000), "key": key}
