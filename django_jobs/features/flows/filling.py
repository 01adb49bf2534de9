"""Writes a flow's members. They are written in one transaction, so nobody sees a flow half full."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from django.db.models import F, Max

from django_jobs.core.options import OptionValues
from django_jobs.db.sql import insert_instances
from django_jobs.dispatching.pending import CHUNK_BYTES, CHUNK_JOBS
from django_jobs.dispatching.sending import is_deferred, write_with_the_commit
from django_jobs.exceptions import BatchFinished
from django_jobs.features.flows import state
from django_jobs.features.flows.building import Builder, MemberRow, Place, Row
from django_jobs.features.flows.declaring import Flow, Member, members_of
from django_jobs.features.flows.progression import finish_flows, members, start_members
from django_jobs.lifecycle.cancelling import cancel_if_rolled_back
from django_jobs.lifecycle.outcome import End
from django_jobs.lifecycle.states import PENDING
from django_jobs.lifecycle.transitions import create, finish
from django_jobs.models import Batch


def launch(flow: Flow, options: OptionValues, headers: Mapping[str, Any]) -> Batch:
    builder = Builder(options, headers)
    batch = builder.new_batch(flow, has_turn=True)
    # Members are serialized as they are written, so a bad one undoes the whole flow.
    rows: Iterable[Row] = builder.flow(flow, batch)
    if is_deferred():
        rows = list(rows)  # A bad member must raise before the commit.

    def write() -> None:
        if finish(write_rows(rows, is_new_flow=True)) or not batch.total:
            batch.refresh_from_db()

    write_with_the_commit(write, repeatable=False)
    if builder.runs_inline and not is_deferred():
        batch.refresh_from_db()  # Its jobs may have run.
    return batch


def add(batch: Batch, given: Iterable[Member] | Member) -> int:
    # The members are counted on a copy, so that the real positions and total can wait for the lock.
    copy = Batch.objects.filter(id=batch.id).first()
    if copy is None or copy.finished or copy.cancelled:
        raise _closed(batch, exists=copy is not None)
    copy.total, copy.started = 0, copy.started and not batch.sequential
    rows = _read_ahead(Builder.adding_to(batch).members(members_of(given), Place.within(copy)))

    def write() -> None:
        flow = state.lock_one(batch.id)  # The lock keeps the batch from finishing meanwhile.
        if flow is None or flow.finished or flow.cancelled:
            raise _closed(batch, exists=flow is not None)
        ends = write_rows(rows, flow.id, next_position(flow.id) if flow.sequential else flow.total)
        Batch.objects.filter(id=flow.id).update(total=F("total") + copy.total)
        if flow.started and not (flow.sequential or copy.started):  # The batch's turn came after it was copied.
            ends += start_members(flow)
        finish(ends)
        batch.refresh_from_db()

    write_with_the_commit(write, repeatable=isinstance(rows, list))
    return copy.total


def _closed(batch: Batch, *, exists: bool) -> BatchFinished:
    if exists:
        return BatchFinished(f"{batch} has finished or been cancelled, so it takes no more jobs.")
    return BatchFinished(f"{batch} takes no jobs: it has been pruned, or its transaction has not committed.")


def next_position(chain_id: str) -> int:
    return int((members(chain_id, PENDING).aggregate(last=Max("position"))["last"] or 0) + 1)


def _read_ahead(rows: Iterator[Row]) -> Iterable[Row]:
    """Return a list if the rows are few, so that they can be written again after a deadlock."""
    if is_deferred():
        return list(rows)  # A bad member must raise before the commit, and arguments are read at the call.
    first, has_more = _next_chunk(rows)
    return itertools.chain(first, rows) if has_more else first


def _next_chunk(rows: Iterator[Row]) -> tuple[list[Row], bool]:
    chunk: list[Row] = []
    size = 0
    for row in rows:
        chunk.append(row)
        size += 0 if isinstance(row, Batch) else len(row.pending.message.body)
        if len(chunk) >= CHUNK_JOBS or size > CHUNK_BYTES:
            return chunk, True
    return chunk, False


def write_rows(rows: Iterable[Row], flow_id: str = "", shift: int = 0, *, is_new_flow: bool = False) -> list[End]:
    """Return what has ended already. `shift` is added to the positions of the members of `flow_id`."""
    ends: list[End] = []
    empty: list[str] = []
    remaining, has_more = iter(rows), True
    while has_more:
        chunk, has_more = _next_chunk(remaining)
        member_rows = [row for row in chunk if isinstance(row, MemberRow)]
        batches = [row for row in chunk if isinstance(row, Batch)]
        # These are copies, because create() changes them and a deadlock may have them written again.
        pending_jobs = [
            replace(row.pending, position=row.pending.position + shift * (row.pending.batch_id == flow_id))
            for row in member_rows
        ]
        ends += create(pending_jobs)
        insert_instances(batches)
        if is_new_flow:
            cancel_if_rolled_back(pending.id for pending in pending_jobs)
        empty += [batch.id for batch in batches if batch.started and not batch.total]
        for row, pending in zip(member_rows, pending_jobs, strict=True):
            row.announce(is_duplicate=bool(pending.duplicate_of))
    return ends + [end for batch_id in empty for end in finish_flows(state.lock([batch_id]))]
