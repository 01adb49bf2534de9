"""Starts jobs that have no message, because they follow another job: its run does their work too.

A follower is RUNNING while its leader runs, and BLOCKED otherwise. Call each function in a transaction.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

from django_jobs.core import envelope
from django_jobs.core.envelope import Envelope
from django_jobs.exceptions import UnreadableEnvelope
from django_jobs.lifecycle import cancel_requests, records
from django_jobs.lifecycle.cancelling import REASON
from django_jobs.lifecycle.features import features_among, header_problem
from django_jobs.lifecycle.outcome import End
from django_jobs.lifecycle.records import Record
from django_jobs.lifecycle.starting import Vetoes, ask_features
from django_jobs.lifecycle.states import BLOCKED, CANCELLED, QUEUED, RUNNING
from django_jobs.lifecycle.transitions import block, finish
from django_jobs.models.paging import pages


def may_have_followers(stored: Envelope) -> bool:
    return any(feature.shares_runs for feature in features_among(stored.get("features", ())))


def start(leader_id: str, locked: Sequence[Record]) -> None:
    """Start followers together with their leader. If one has a message, that message is stale from now on."""
    [leader] = records.read([leader_id])
    for record in records.read([each.id for each in locked if each.state == QUEUED], with_envelope=True):
        with suppress(UnreadableEnvelope):
            block(record, envelope.loads(record.envelope))
    records.move(locked, RUNNING, last_start=leader.last_start, seen_at=None)
    _end_cancelled([record for record in locked if record.state == RUNNING])  # Their last run has crashed.


def vetoed(followers: Sequence[Envelope], except_for: Collection[str]) -> list[str]:
    """Tell the followers' features that they start, and return the ids of those that must not."""
    records.lock([stored["id"] for stored in followers])
    vetoes: Vetoes = {stored["id"]: None for stored in followers}
    for page in pages(followers):
        for decision in ask_features(page, vetoes, except_for):
            decision.on_start({stored["id"] for stored in page if not vetoes[stored["id"]]})
    return [job_id for job_id, veto in vetoes.items() if veto]


def split(stored: Envelope) -> int:
    """Divide a run that went wrong, and return how many jobs shared it. Only a job that ran alone is to blame."""
    if records.obsolete(stored, records.first(records.lock([stored["id"]]))):
        return 1
    return max(feature.split(stored["id"]) for feature in features_among(stored["features"]))


def put_back(ids: Collection[str], except_for: Collection[str]) -> None:
    """Block the running jobs among these again, and tell their features."""
    running = [record for record in records.lock(ids, with_envelope=True) if record.state == RUNNING]
    cancelled = _end_cancelled(running)
    waiting = [record for record in running if record.id not in cancelled]
    records.move(waiting, BLOCKED, seen_at=None)
    for record in waiting:
        with suppress(UnreadableEnvelope):
            stored = envelope.loads(record.envelope)
            if not header_problem(headers := stored.get("features", {})):
                for feature in features_among(headers.keys() - except_for):
                    feature.on_put_back(stored)


def _end_cancelled(running: Sequence[Record]) -> set[str]:
    ids = {job_id for page in pages(running) for job_id in cancel_requests.among([record.id for record in page])}
    return finish([End(job_id, CANCELLED, REASON, announces=True) for job_id in ids])
