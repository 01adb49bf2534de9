"""The run of a job that has features, and so a record."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from django.db import DatabaseError, InterfaceError, OperationalError

from django_jobs.core import codec
from django_jobs.core.encryption import encrypt
from django_jobs.db.access import get_dialect, transact
from django_jobs.db.transactions import all_or_none, is_manual, open_transactions
from django_jobs.dispatching.features import End, State, Veto, features_among
from django_jobs.dispatching.records import conclude, is_store_error, stand_aside, standing_of, state_of
from django_jobs.exceptions import JobsError, Release, TransactionBroken, UnencodableArgument, UnreadableEnvelope
from django_jobs.execution.error_handling import ErrorHandler
from django_jobs.execution.errors import type_name
from django_jobs.execution.outcome import (
    ALREADY_ENDED,
    OUTDATED,
    STORE_RETRY_DELAY,
    SUCCEEDED,
    UNCONCLUDED,
    Ending,
    Outcome,
)
from django_jobs.execution.run import Run

_STORE_ERRORS = (JobsError, DatabaseError, InterfaceError)
_KEEP_TRYING_FOR = 45
_SMALL_RESULT = 4096  # Hundreds of these still fit one statement.


class _LostTheRace(Exception):
    """Another delivery of the job has committed."""


def damaged_header(feature: str) -> UnreadableEnvelope:
    return UnreadableEnvelope(f"The job's {feature!r} header is damaged. Dispatch the job again.")


class Recorded:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.attempt = run.attempt
        self.headers = run.stored["features"]
        self._features = features_among(self.headers)
        self.decided: Outcome | None = None  # An atomic job's outcome, once its transaction has settled it.
        self._awaits_commit = False

    def check(self, is_repeat: bool) -> Outcome | None:
        """The outcome, if the record shows that the job needs no run."""
        is_atomic = "atomic" in self.headers
        if not (is_repeat or is_atomic):
            return None
        return self._or_postponed(lambda: self._check(is_atomic))

    def _check(self, is_atomic: bool) -> Outcome | None:
        state, is_outdated = self.run.environment.with_deadline(standing_of, self.run.stored)
        if state is None and is_atomic:
            # Its record was written with its dispatch, and is pruned only once it has finished.
            self.run.log(logging.WARNING, "is atomic and has no record, so it has run already or was never committed.")
            return ALREADY_ENDED
        if state is not None and state >= State.SUCCEEDED:
            return ALREADY_ENDED
        return OUTDATED if is_outdated else None

    def start(self) -> Outcome | None:
        """The outcome, if a feature keeps the job from running."""
        return self._or_postponed(self._start)

    def _start(self) -> Outcome | None:
        for hook in ("start", "started"):
            for name, feature in self._features:
                try:
                    veto = self.run.environment.with_deadline(getattr(feature, hook), self.attempt, self.headers[name])
                except Exception as error:
                    if is_store_error(error):
                        raise
                    damage = damaged_header(name)
                    damage.__cause__ = error
                    return ErrorHandler(self.run).fail(damage)
                if veto:
                    return self._veto(veto)
        return None

    def _veto(self, veto: Veto) -> Outcome:
        if veto.stands_aside:
            transact(partial(stand_aside, [self.attempt.id]))
        if veto.delay is not None:
            return Outcome(Ending.POSTPONED, veto.reason, delay=veto.delay)
        if veto.state is None:
            return Outcome(Ending.PARKED if veto.is_parked else Ending.DISCARDED, veto.reason)
        transact(partial(conclude, [End(self.attempt.id, veto.state, veto.reason)]))
        self.run.notify_discarded(veto.reason)
        return Outcome(Ending.DISCARDED, veto.reason)

    def _or_postponed(self, step: Callable[[], Outcome | None]) -> Outcome | None:
        try:
            return step()
        except _STORE_ERRORS as error:
            self.run.log(logging.WARNING, f"is postponed, since its record is out of reach. {error}")
            self.run.environment.clean_up()
            return Outcome(Ending.POSTPONED, "its record is out of reach", delay=STORE_RETRY_DELAY)

    def atomically(self, handler: Callable[[], Any]) -> Any:
        """The job's writes commit together with the mark that it finished, or not at all."""
        connection, is_in_handler = get_dialect().connection, False
        try:
            with all_or_none():
                if not is_manual(connection):
                    connection.on_commit(self._note_commit)  # Ahead of the job's own callbacks, which may raise.
                is_in_handler = True
                result = handler()
                is_in_handler = False
                if connection.needs_rollback:
                    raise TransactionBroken("The job's transaction was marked for rollback, so its writes are undone.")
                self.run.environment.require_uninterrupted()
                if not self._conclude(self.encoded(result)):
                    raise _LostTheRace
        except _LostTheRace:
            self.decided = self.decided or ALREADY_ENDED
            return None
        except (OperationalError, InterfaceError) as error:
            if is_in_handler or self.decided:
                raise
            # The queue's own statements failed, which is not the job's doing.
            self.run.log(logging.WARNING, f"is put back, since its transaction could not commit. {error}")
            raise Release(STORE_RETRY_DELAY) from error
        if connection in open_transactions():
            self._awaits_commit = True  # That was only a savepoint, in a transaction of its middleware's.
        else:
            self._note_commit()
        return result

    def was_rolled_back(self) -> bool:
        """For a run that ended without an error."""
        if self._awaits_commit and not self.decided and state_of(self.attempt.id) == State.SUCCEEDED:
            self._note_commit()
        return self._awaits_commit and not self.decided

    def _note_commit(self) -> None:
        self.decided = SUCCEEDED

    def succeeded(self, encoded: str) -> Outcome:
        if self.decided:
            return self.decided
        if not (self.attempt.hooks or len(encoded) > _SMALL_RESULT or self.run.environment.is_callers_thread):
            return Outcome(Ending.SUCCEEDED, result=encoded) if encoded else UNCONCLUDED
        return self._persistently(lambda: self._conclude(encoded)) or SUCCEEDED

    def _conclude(self, encoded_result: str) -> bool:
        def commit_hooks() -> None:
            for hook in (self.attempt.hooks or {}).values():
                hook.commit()

        end = End(self.attempt.id, State.SUCCEEDED, encoded_result)
        return self.attempt.id in conclude([end], commit_hooks)

    def encoded(self, result: Any) -> str:
        if result is None or self.decided or "track" not in self.headers:
            return ""
        try:
            text = codec.encode_named({"result": result}, self.attempt.name, "returned")
        except Exception as error:  # A lazy value may raise anything.
            # The work is done, so this is no reason to run it again. Reading the result raises instead.
            problem = f"{self.attempt.name}: what it returned raised {type_name(error)} when it was read."
            refusal = str(error) if isinstance(error, UnencodableArgument) else problem
            text = codec.encode_named({"refused": refusal}, "")
        return encrypt(text) if "sealed" in self.run.stored else text

    def settle(self, outcome: Outcome) -> Outcome:
        """Tell the features about an outcome other than success or failure."""
        if outcome is ALREADY_ENDED:
            return outcome  # Someone may have retried it since.
        if outcome.ending is Ending.DISCARDED:
            return (
                self._persistently(lambda: conclude([End(self.attempt.id, State.SKIPPED, outcome.detail)])) or outcome
            )
        if outcome.is_final or not self.run.environment.holds_lease():
            return outcome
        try:
            return transact(self._suspend) or outcome
        except Exception as error:  # A damaged header too, which fails the job at its next start.
            self.run.log(logging.WARNING, f"keeps its limits while it waits, since they could not be freed. {error}")
            return outcome

    def _suspend(self) -> Outcome | None:
        if standing_of(self.run.stored, lock=True).is_outdated:
            return OUTDATED
        # One that ends it comes first, since that locks its flow, which must be done before any key.
        for name, feature in reversed(self._features):
            if conclude(list(feature.suspend(self.attempt, self.headers[name]))):
                return Outcome(Ending.DISCARDED, "It was cancelled.")
        return None

    def _persistently(self, work: Callable[[], object]) -> Outcome | None:
        """Only this process knows what there is to store. If it cannot be stored, the job must run again."""
        deadline = time.monotonic() + (0 if self.run.environment.is_callers_thread else _KEEP_TRYING_FOR)
        while True:
            try:
                transact(work)
                return None
            except _STORE_ERRORS as error:
                self.run.environment.clean_up()
                if time.monotonic() > deadline:
                    self.run.log(logging.ERROR, f"will run again, since its outcome could not be stored. {error}")
                    return Outcome(Ending.POSTPONED, "its outcome could not be stored", delay=STORE_RETRY_DELAY)
            time.sleep(0.5)
