"""Takes a job that has a record through the lifecycle: its start before the run, and its outcome after."""

import logging
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

from django.db import DatabaseError, InterfaceError

from django_jobs.core import codec, envelope, expiry
from django_jobs.core.encryption import encrypt
from django_jobs.core.envelope import Envelope
from django_jobs.db.access import transact, translate_errors
from django_jobs.exceptions import JobsError, UnencodableArgument, UnreadableEnvelope
from django_jobs.execution.errors import type_name
from django_jobs.execution.handler_transaction import HandlerTransaction
from django_jobs.execution.run import Run
from django_jobs.lifecycle import records, starting
from django_jobs.lifecycle.features import features_among, header_problem
from django_jobs.lifecycle.outcome import STORE_RETRY_DELAY, SUCCESS, End, Ending, Outcome
from django_jobs.lifecycle.resending import mark_seen
from django_jobs.lifecycle.starting import Block
from django_jobs.lifecycle.states import RUNNING, SUCCEEDED
from django_jobs.lifecycle.transitions import finish

_STORE_ERRORS = (JobsError, DatabaseError, InterfaceError)
_KEEP_TRYING_FOR = 45


class RecordedRun:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.attempt = run.attempt
        self.environment = run.environment
        self.transaction: HandlerTransaction | None = None
        self._features = features_among(run.stored["features"])
        self._encoded_result: str | None = None
        if any(feature.keeps_result for feature in self._features):
            run.on_result = self._encode
        if any(feature.finishes_with_handler for feature in self._features):
            self.transaction = HandlerTransaction(run, self._finish_with)
            run.around_handler = self.transaction.call

    def check_redelivery(self) -> Outcome | None:
        """Return the outcome if the record shows that this message needs no run."""

        def check() -> Outcome | None:
            mark_seen([self.attempt.id])  # A job that kills its worker each time must not be taken for lost.
            for feature in self._features if self.run.is_known else ():
                feature.on_redelivery(self.attempt)
            return starting.check([self.run.stored])[self.attempt.id]

        return self._or_postponed(check)

    def check_before_expiry(self) -> Outcome | None:
        """If the job's time is up, read its record: the message may be stale, or a run may have been cut short."""
        stored = self.run.stored

        def check() -> Outcome | None:
            record = records.first(records.read([self.attempt.id]))
            if record and record.state == RUNNING and self.attempt.id not in (self.environment.started_ahead or ()):
                del stored["expires"]
            return records.obsolete(stored, record)

        return self._or_postponed(check) if "expires" in stored and expiry.has_expired(stored) else None

    def start(self, known_names: Collection[str]) -> Outcome | None:
        """Start the job, or return its veto. The thread's next jobs start too, if `known_names` has their names."""
        veto = self._or_postponed(partial(self._start, known_names))
        return veto and self._announced(veto)

    def _announced(self, outcome: Outcome) -> Outcome:
        if outcome.end and outcome.end.state != SUCCEEDED:
            self.run.notify_discarded(outcome.detail)
        return outcome

    def _start(self, known_names: Collection[str]) -> Outcome | None:
        environment, stored = self.environment, self.run.stored
        started: starting.Vetoes = environment.started_ahead or {}
        was_started = self.attempt.id in started
        if was_started and (veto := started.pop(self.attempt.id)):
            return veto
        for feature in self._features:
            if veto := feature.before_run(self.attempt, stored["features"][feature.name]):
                return veto
        if was_started:
            return None
        ahead = self._jobs_ahead(known_names) if environment.started_ahead is None else []
        if any(starting.records_start(each["features"]) for each in (stored, *ahead)):
            if ahead:
                environment.note_start_ahead()
            start = partial(starting.start, stored, ahead, self.attempt.worker, lambda: bool(environment.upcoming()))
            vetoes = transact(start)
        else:
            vetoes = starting.check([stored, *ahead])
        veto = vetoes.pop(self.attempt.id)
        environment.started_ahead = started | vetoes
        return veto

    def _jobs_ahead(self, known_names: Collection[str]) -> list[Envelope]:
        found = {}
        for body in self.environment.upcoming():
            with suppress(UnreadableEnvelope):
                stored = envelope.loads(body)
                if stored["job"] in known_names and _can_start_ahead(stored) and stored["id"] != self.attempt.id:
                    found[stored["id"]] = stored
        return list(found.values())

    def _or_postponed(self, step: Callable[[], Outcome | None]) -> Outcome | None:
        try:
            with translate_errors():
                return self.environment.with_deadline(step)
        except _STORE_ERRORS as error:
            self.run.log(logging.WARNING, f"is postponed, since its record cannot be reached. {error}")
            self.environment.clean_up()
            return Outcome(Ending.POSTPONED, "its record cannot be reached", delay=STORE_RETRY_DELAY)

    def succeeded(self) -> Outcome:
        if self.transaction and self.transaction.outcome:
            return self.transaction.outcome
        if not self.attempt.additions:
            return Outcome(Ending.SUCCEEDED, end=self._success())
        # Only this process has the run's own writes, such as new links. If they cannot be stored, the job runs again.
        deadline = time.monotonic() + (0 if self.environment.is_callers_thread else _KEEP_TRYING_FOR)
        while True:
            try:
                transact(self._finish)
                return SUCCESS
            except _STORE_ERRORS as error:
                self.environment.clean_up()
                if time.monotonic() > deadline:
                    self.run.log(logging.ERROR, f"will run again, since its outcome could not be stored. {error}")
                    return Outcome(Ending.POSTPONED, "its outcome could not be stored", delay=STORE_RETRY_DELAY)
            time.sleep(0.5)

    def _success(self) -> End:
        return End(self.attempt.id, SUCCEEDED, self._encoded_result or "")

    def _finish_with(self, result: Any) -> bool:
        if self.run.on_result:
            self.run.on_result(result)
        return self._finish()

    def _finish(self) -> bool:
        def commit_hooks() -> None:
            for hook in (self.attempt.hooks or {}).values():
                hook.commit()

        return self.attempt.id in finish([self._success()], commit_hooks)

    def _encode(self, result: Any) -> None:
        if result is None or (self.transaction and self.transaction.outcome):
            return
        try:
            text = codec.encode_named({"result": result}, self.attempt.name, "returned")
        except Exception as error:  # A lazy value may raise anything.
            # The work is done, so the job must not run again. Reading its result raises instead.
            problem = f"{self.attempt.name}: what it returned raised {type_name(error)} when it was read."
            refusal = str(error) if isinstance(error, UnencodableArgument) else problem
            text = codec.encode_named({"refused": refusal}, "")
        self._encoded_result = encrypt(text) if "sealed" in self.run.stored else text

    def put_back(self, outcome: Outcome, blocked_by: Block | None = None) -> Outcome:
        """Record that the job will run again, if the outcome says so."""
        if outcome.is_final or not self.environment.holds_lease():
            return outcome
        try:
            recorded = transact(partial(starting.put_back, self.run.stored, outcome, blocked_by))
        except _STORE_ERRORS as error:
            self.run.log(logging.WARNING, f"keeps its limits while it waits, since they could not be freed. {error}")
            return outcome
        return self._announced(recorded)


def _can_start_ahead(stored: Envelope) -> bool:
    if not (headers := stored.get("features")) or "due_again" in stored or header_problem(headers):
        return False
    return all(feature.can_start_ahead(headers[feature.name]) for feature in features_among(headers))
