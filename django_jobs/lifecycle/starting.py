"""Starts jobs, and puts back those that must wait again. Call each function but check() in a transaction."""

from collections.abc import Callable, Collection, Sequence

from django.db.models import F, TextField, Value
from django.db.models.functions import Concat

from django_jobs.core import envelope
from django_jobs.core.envelope import Envelope
from django_jobs.exceptions import Suspended
from django_jobs.lifecycle import cancel_requests, records
from django_jobs.lifecycle.cancelling import REASON
from django_jobs.lifecycle.features import Decision, by_feature, features_among, header_problem
from django_jobs.lifecycle.outcome import Ending, Outcome, discarded
from django_jobs.lifecycle.records import FromNow, Record
from django_jobs.lifecycle.states import CANCELLED, QUEUED, RUNNING
from django_jobs.lifecycle.transitions import block
from django_jobs.models import JobRecord

# For each job that was looked at: None if it may run, or else its outcome.
Vetoes = dict[str, Outcome | None]


class Block(Suspended):
    """A feature raises this in a running job, to make the job wait outside the queue until unblock().

    `register` runs with the job's record locked, and stores what the job waits for. It returns False if that has
    happened already. The job then goes straight back to its queue.
    """

    def __init__(self, reason: str, register: Callable[[], bool]) -> None:
        super().__init__(reason)
        self.register = register


def records_start(headers: Collection[str]) -> bool:
    return any(feature.records_start for feature in features_among(headers))


def check(envelopes: Sequence[Envelope]) -> Vetoes:
    """Find the messages that must not run. This is the whole start of a job whose features record none."""
    by_id = {record.id: record for record in records.read([stored["id"] for stored in envelopes])}
    return {stored["id"]: records.obsolete(stored, by_id.get(stored["id"])) for stored in envelopes}


def start(current: Envelope, ahead: Sequence[Envelope], worker: str, may_start_ahead: Callable[[], bool]) -> Vetoes:
    """Start a job, and with it the quick jobs that the same thread will run next.

    The supervisor takes back those that the thread has not reached after 0.1 s, and calls undo_start() for them.
    """
    by_id = {record.id: record for record in records.lock([stored["id"] for stored in (current, *ahead)])}
    # This is asked with the records locked, so that undo_start() cannot come first.
    ahead = [stored for stored in ahead if _has_never_started(by_id.get(stored["id"]))] if may_start_ahead() else []
    envelopes = [current, *ahead]
    vetoes: Vetoes = {stored["id"]: records.obsolete(stored, by_id.get(stored["id"])) for stored in envelopes}
    job_id = current["id"]
    if not vetoes[job_id] and by_id[job_id].state == RUNNING and cancel_requests.among([job_id]):
        vetoes[job_id] = discarded(job_id, CANCELLED, REASON)
    decisions = ask_features(envelopes, vetoes)
    starting = []
    for stored in envelopes:
        if (veto := vetoes[stored["id"]]) and veto.ending is Ending.BLOCKED:
            block(by_id[stored["id"]], stored)
        elif not veto and records_start(stored["features"]):
            starting.append(by_id[stored["id"]])
    _mark_running(starting, worker)
    for decision in decisions:  # This comes after block(), because a rate limit unblocks its job with a delay.
        decision.on_start({job_id for job_id, veto in vetoes.items() if not veto})
    for stored in envelopes:
        # A postponed job frees its slots while it waits: the job that it waits for may need them.
        if (veto := vetoes[stored["id"]]) and not veto.is_final:
            _tell_features_of_put_back(stored)
    if (veto := vetoes[job_id]) and not veto.is_final:
        records.update([job_id], seen_at=FromNow(veto.delay))
    elif not veto and "errors" in current:  # A crash may have kept the last error from the record.
        _update_history(job_id, envelope.dumps(current))
    return vetoes


def _has_never_started(record: Record | None) -> bool:
    return record is not None and record.state == QUEUED and record.last_start is None


def ask_features(envelopes: Sequence[Envelope], vetoes: Vetoes, except_for: Collection[str] = ()) -> list[Decision]:
    decisions = []
    for feature in features_among({name for stored in envelopes for name in stored["features"]} - {*except_for}):
        its_jobs = [each for each in envelopes if feature.name in each["features"] and not vetoes[each["id"]]]
        if its_jobs and (decision := feature.before_start(its_jobs)):
            vetoes.update(decision.vetoes)
            decisions.append(decision)
    return decisions


def _mark_running(starting: Sequence[Record], worker: str) -> None:
    if restarting := [record.id for record in starting if record.last_start]:
        earlier = Concat(F("starts"), F("last_start"), Value("\n"), output_field=TextField())
        JobRecord.objects.filter(id__in=restarting, copy__isnull=False).update(starts=earlier)
    if starting:
        records.move(starting, RUNNING, last_start=f"{starting[0].read_at} {worker}", seen_at=FromNow())


def _update_history(job_id: str, body: str) -> None:
    JobRecord.objects.filter(id=job_id, copy__isnull=False).update(copy=body)


def undo_start(ids: Sequence[str], worker: str) -> None:
    """That executor may have started these jobs ahead of time, and will now never run them."""
    ours = [record for record in records.lock(ids) if record.state == RUNNING and _started_by(record, worker)]
    cancelled = cancel_requests.among([record.id for record in ours])
    waiting = [record for record in ours if record.id not in cancelled]
    records.move(waiting, QUEUED, last_start=None)
    for feature, its_records in by_feature(waiting):
        feature.on_undo_start(its_records)


def _started_by(record: Record, worker: str) -> bool:
    return (record.last_start or "").partition(" ")[2] == worker


def _tell_features_of_put_back(stored: Envelope) -> None:
    for feature in () if header_problem(stored["features"]) else features_among(stored["features"]):
        feature.on_put_back(stored)


def put_back(stored: Envelope, outcome: Outcome, blocked_by: Block | None = None) -> Outcome:
    """Record that a job will run again. Return its outcome, which changes if the job was cancelled or blocks."""
    record = records.first(records.lock([stored["id"]]))
    if dropped := records.obsolete(stored, record):
        return dropped
    assert record is not None
    if record.state == RUNNING and cancel_requests.among([record.id]):
        return discarded(record.id, CANCELLED, REASON)
    _tell_features_of_put_back(stored)
    if blocked_by and blocked_by.register():
        block(record, stored)
        return Outcome(Ending.BLOCKED, str(blocked_by))
    changes = {"envelope": outcome.body} if outcome.body else {}
    records.move([record], QUEUED, seen_at=FromNow(outcome.delay), **changes)
    if outcome.body and "errors" in stored:
        _update_history(record.id, outcome.body)
    return outcome
