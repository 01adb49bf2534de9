"""Runs an atomic job's handler, so that its writes commit together with the end of its record, or not at all."""

import logging
from collections.abc import Callable
from typing import Any

from django.db import InterfaceError, OperationalError

from django_jobs.db.access import get_dialect
from django_jobs.db.transactions import is_manual, open_transactions
from django_jobs.exceptions import Release, TransactionBroken
from django_jobs.execution.run import Run
from django_jobs.lifecycle import records
from django_jobs.lifecycle.outcome import ALREADY_ENDED, STORE_RETRY_DELAY, SUCCESS, Outcome
from django_jobs.lifecycle.states import SUCCEEDED


class _LostTheRace(Exception):
    """Another delivery of the job has committed."""


class HandlerTransaction:
    def __init__(self, run: Run, finish_with: Callable[[Any], bool]) -> None:
        """`finish_with` takes the job's result and ends its record. It returns False if the job had ended already."""
        self.outcome: Outcome | None = None  # This is set when the transaction commits, or finds the job ended.
        self._run = run
        self._finish_with = finish_with
        self._awaits_commit = False

    def call(self, handler: Callable[[], Any]) -> Any:
        connection, is_in_handler = get_dialect().connection, False
        try:
            with get_dialect().transaction(urgent=True, savepoint=True):
                if not is_manual(connection):
                    connection.on_commit(self._note_commit)  # This runs before the job's callbacks, which may raise.
                is_in_handler = True
                result = handler()
                is_in_handler = False
                if connection.needs_rollback:
                    raise TransactionBroken("The job's transaction was marked for rollback, so its writes are undone.")
                self._run.environment.require_uninterrupted()
                if not self._finish_with(result):
                    raise _LostTheRace
        except _LostTheRace:
            self.outcome = self.outcome or ALREADY_ENDED
            return None
        except (OperationalError, InterfaceError) as error:
            if is_in_handler or self.outcome:
                raise
            # The queue's own statements failed, so the job spends no try.
            self._run.log(logging.WARNING, f"is put back, since its transaction could not commit. {error}")
            raise Release(STORE_RETRY_DELAY) from error
        if connection in open_transactions():
            self._awaits_commit = True  # That was only a savepoint, inside a transaction that middleware opened.
        else:
            self._note_commit()
        return result

    def require_commit(self) -> None:
        """Call this after a run that raised no error. It raises if middleware rolled the job's writes back."""
        if self._awaits_commit and not self.outcome:
            if not any(record.state == SUCCEEDED for record in records.read([self._run.attempt.id])):
                raise TransactionBroken("Middleware rolled back the job's transaction, so its writes are undone.")
            self._note_commit()

    def _note_commit(self) -> None:
        self.outcome = SUCCESS
