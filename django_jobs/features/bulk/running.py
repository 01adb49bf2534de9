"""Loads the items of a call for its handler, and finishes them with their leader."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from django_jobs.core import codec, envelope, expiry
from django_jobs.core.attempt import Attempt, RunHook
from django_jobs.core.definition import Arguments
from django_jobs.core.encryption import stored_arguments
from django_jobs.core.envelope import Envelope
from django_jobs.db.access import transact, translate_errors
from django_jobs.db.sql import query
from django_jobs.exceptions import MissingModel, Release, UnknownJob, UnreadableEnvelope
from django_jobs.features.bulk import calls, rows
from django_jobs.features.bulk.calls import NAME
from django_jobs.features.limits.slots import SlotFeature
from django_jobs.lifecycle import following, records
from django_jobs.lifecycle.features import features_among, header_problem
from django_jobs.lifecycle.outcome import End
from django_jobs.lifecycle.starting import records_start
from django_jobs.lifecycle.states import RUNNING, SUCCEEDED
from django_jobs.lifecycle.transitions import finish

_PER_CALL = frozenset({NAME, SlotFeature.name})  # The leader has started with these features for the whole call.
_LOAD_ERRORS = (MissingModel, UnknownJob, UnreadableEnvelope)
_STARTED = f"""
    SELECT job_id, (
        SELECT envelope FROM {records.TABLE} record WHERE record.id = item.job_id AND state = {RUNNING}
    ) AS envelope
    FROM {rows.TABLE} item WHERE item.key = %s ORDER BY due_at, id"""


class Call(RunHook):
    """A follower that cannot take part is sent alone, so that its own run fails, skips or postpones it."""

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self.item_ids: list[str] = []

    def load(self, name: str, own: Arguments) -> list[Any]:
        """Return the items in order. `own` is the leader's stored arguments."""
        leader_id = self.attempt.id
        with translate_errors():
            found = query(_STARTED, rows.call_key(leader_id), on_indexes=True)
            bodies = {row.job_id: row.envelope for row in found if row.envelope and row.job_id != leader_id}
            stored = {}
            for follower in self._admit(list(bodies.values())):
                with suppress(*_LOAD_ERRORS):
                    if (arguments := stored_arguments(follower)).keys() == own.keys():
                        stored[follower["id"]] = arguments
        instances, items = codec.Instances([own, *stored.values()]), {}
        for job_id, arguments in stored.items():
            try:
                items[job_id] = codec.decode_named(arguments, instances=instances)[name]
            except _LOAD_ERRORS:
                continue
        if left_out := bodies.keys() - items.keys():
            transact(partial(self._send_alone, left_out))
        self.attempt.additions += bool(items)
        items[leader_id] = codec.decode_named(own, instances=instances)[name]
        self.item_ids = [row.job_id for row in found if row.job_id in items] or [leader_id]
        return [items[job_id] for job_id in self.item_ids]

    def _admit(self, bodies: Sequence[str]) -> list[Envelope]:
        """Return the followers that may run, as far as their envelopes and their features say."""
        followers = []
        for body in bodies:
            try:
                stored = envelope.loads(body)
            except UnreadableEnvelope:
                continue
            if not expiry.has_expired(stored) and (len(stored.get("features", ())) == 1 or self._may_run(stored)):
                followers.append(stored)
        asked = [each for each in followers if len(headers := each["features"]) > 1 and _must_be_asked(headers)]
        vetoed = set(transact(partial(following.vetoed, asked, _PER_CALL))) if asked else ()
        return [stored for stored in followers if stored["id"] not in vetoed]

    def _may_run(self, stored: Envelope) -> bool:
        headers, leader = stored.get("features", {}), self.attempt
        if not headers or header_problem(headers):
            return False
        attempt = Attempt(stored, leader.connection, leader.queue, leader.environment)
        return not any(feature.before_run(attempt, headers[feature.name]) for feature in features_among(headers))

    def _send_alone(self, job_ids: set[str]) -> None:
        # Another worker may have split this call, if the lease has passed to it.
        records.lock([self.attempt.id])
        key = rows.call_key(self.attempt.id)
        calls.send_alone([row.job_id for row in rows.of_jobs(job_ids) if row.key == key])

    def commit(self) -> None:
        leader_id = self.attempt.id
        ends = [End(job_id, SUCCEEDED) for job_id in self.item_ids if job_id != leader_id]
        if len(finish(ends)) < len(ends) and self.attempt.header("atomic"):
            raise Release(0)  # An item has ended elsewhere. The call rolls back, and runs again without it.


def _must_be_asked(headers: dict[str, Any]) -> bool:
    return records_start(headers.keys() - _PER_CALL)
