"""Writes a flow's members. A fill is one transaction, so a flow is never seen half full."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from django.db.models import F

from django_jobs.core.options import OptionValues
from django_jobs.dispatching.entry import CHUNK_BYTES
from django_jobs.dispatching.features import End, PendingJob
from django_jobs.dispatching.records import conclude, enqueue
from django_jobs.dispatching.sending import is_deferred, write_with_the_commit
from django_jobs.exceptions import BatchFinished
from django_jobs.features.flows.declaring import Flow, Member, members_of
from django_jobs.features.flows.packing import Packer, Place, Row
from django_jobs.features.flows.progression import finish, locked, next_position, release_members
from django_jobs.models import Batch

_CHUNK_ROWS = 2000


def launch(flow: Flow, options: OptionValues) -> Batch:
    packer = Packer(options)
    row = packer.new_batch(flow, is_live=True)
    # Packed as they are written, so that a bad member undoes all of it. No one else can be locking these rows yet.
    rows: Iterable[Row] = packer.flow(flow, row)
    if is_deferred():
        rows = list(rows)  # A bad member must raise before the commit.

    def write() -> None:
        if conclude(write_rows(rows)) or not row.total:
            row.refresh_from_db()

    write_with_the_commit(write, repeatable=False)
    if packer.runs_inline and not is_deferred():
        row.refresh_from_db()  # Its jobs may have run.
    return row


def add(flow: Batch, members: Iterable[Member] | Member) -> int:
    # Packed against a stand-in, so that positions and the total can wait for the lock.
    stand_in = _still_open(flow, Batch.objects.filter(id=flow.id))
    stand_in.total, stand_in.started = 0, stand_in.started and not flow.sequential
    rows = _packed_ahead(Packer.adding_to(flow).members(members_of(members), Place.within(stand_in)))

    def write() -> None:
        # The lock keeps the batch from finishing while it is being filled.
        current = _still_open(flow, locked([flow.id]))
        ends = write_rows(rows, flow.id, next_position(current) if current.sequential else current.total)
        Batch.objects.filter(id=flow.id).update(total=F("total") + stand_in.total)
        if current.started and not (current.sequential or stand_in.started):  # Its turn came meanwhile.
            ends += release_members(current)
        conclude(ends)
        flow.refresh_from_db()

    write_with_the_commit(write, repeatable=isinstance(rows, list))
    return stand_in.total


def _still_open(flow: Batch, found: Iterable[Batch]) -> Batch:
    current = next(iter(found), None)
    if current is None:
        raise BatchFinished(f"{flow} takes no jobs: it has been pruned, or its transaction has not committed.")
    if current.finished or current.cancelled:
        raise BatchFinished(f"{flow} has finished or been cancelled, so it takes no more jobs.")
    return current


def _packed_ahead(rows: Iterator[Row]) -> Iterable[Row]:
    """A list if they are few, so that a deadlock can write them again. A stream of more is read once."""
    if is_deferred():
        return list(rows)  # A bad member must raise before the commit, and arguments are read at the call.
    first: list[Row] = []
    size = 0
    for row in rows:
        first.append(row)
        size += 0 if isinstance(row, Batch) else len(row.message.body)
        if len(first) >= _CHUNK_ROWS or size > CHUNK_BYTES:
            return itertools.chain(first, rows)
    return first


def write_rows(rows: Iterable[Row], flow_id: str = "", shift: int = 0) -> list[End]:
    """Gives what has ended already. The positions of the members of `flow_id` move by `shift`."""
    ends: list[End] = []
    pending_jobs: list[PendingJob] = []
    flows: list[Batch] = []
    empty: list[Batch] = []
    size = 0

    def flush() -> None:
        ends.extend(enqueue(pending_jobs))
        Batch.objects.bulk_create(flows)
        pending_jobs.clear()
        flows.clear()

    for row in rows:
        if isinstance(row, Batch):
            flows.append(row)
            empty += [row] * (row.started and not row.total)
        else:
            # A copy, since admitting a pending job changes it.
            pending_jobs.append(replace(row, position=row.position + shift * (row.batch_id == flow_id)))
            size += len(row.message.body)
        if len(pending_jobs) >= _CHUNK_ROWS or size > CHUNK_BYTES:
            flush()
            size = 0
    flush()
    return ends + [end for flow in empty for end in finish(flow)]
