"""Turns one envelope into one outcome. Workers, the sync driver and the test helpers all run jobs through this."""

import logging
from functools import partial
from typing import Any

from django_jobs import signals
from django_jobs.core import codec, envelope, expiry, loading
from django_jobs.core.attempt import Attempt
from django_jobs.core.context import CleanContexts
from django_jobs.core.definition import NO_OPTIONS, Definition
from django_jobs.core.environment import Environment
from django_jobs.core.options import OptionValues, layer, options_from_settings, parse_options, resolve
from django_jobs.core.routes import routed_options
from django_jobs.db.access import transact
from django_jobs.exceptions import InvalidOption, Release, Skip, UnknownJob, UnreadableEnvelope
from django_jobs.execution import outages
from django_jobs.execution.error_handling import ErrorHandler, store_unreadable
from django_jobs.execution.history import History
from django_jobs.execution.logs import save_log
from django_jobs.execution.policy import Policy
from django_jobs.execution.recorded import RecordedRun
from django_jobs.execution.run import Run, Unloadable
from django_jobs.lifecycle.features import header_problem
from django_jobs.lifecycle.outcome import ALREADY_ENDED, SUCCESS, Ending, Outcome
from django_jobs.lifecycle.starting import Block
from django_jobs.lifecycle.transitions import finish


class Runner:
    """Each thread that runs jobs has its own."""

    def __init__(self, connection: str, environment: Environment, flags: OptionValues = NO_OPTIONS) -> None:
        self.connection = connection
        self.environment = environment
        self._shared = layer(options_from_settings(connection), flags)
        self._policies: dict[Definition, Policy] = {}
        self._routed: dict[Definition, OptionValues] = {}
        self._known_names: set[str] = set()
        self._clean_context = CleanContexts().with_locale

    def run(self, queue: str, body: str, history: History | None = None) -> Outcome:
        try:
            run = self._prepare(queue, body)
        except UnreadableEnvelope as error:
            return store_unreadable(self.connection, queue, body, error)
        if history:
            ErrorHandler(run).resume_failure_hook(history)
        if "features" not in run.stored:
            return self._review(run, history) or self._handle(run, None)
        outcome = self._run_recorded(RecordedRun(run), history)
        # A worker's completer finishes many records at once. Any other caller has no completer.
        if outcome.end and self.environment.is_callers_thread:
            transact(partial(finish, [outcome.end]))
            return outcome._replace(end=None)
        return outcome

    def _run_recorded(self, recorded: RecordedRun, history: History | None) -> Outcome:
        run = recorded.run
        outcome = history and recorded.check_redelivery()
        if outcome and (outcome.is_final or not (history and history.was_witnessed)):
            return outcome
        if outcome := recorded.check_before_expiry() or self._review(run, history):
            return recorded.put_back(outcome)
        if run.is_known and (veto := recorded.start(self._known_names)):
            return veto
        try:
            return recorded.put_back(self._handle(run, recorded))
        except Block as block:
            run.stored.pop("expires", None)
            return recorded.put_back(Outcome(Ending.POSTPONED, str(block)), block)

    def _review(self, run: Run, history: History | None) -> Outcome | None:
        if (history or "due_again" in run.stored) and (outcome := ErrorHandler(run).review(history)):
            return outcome
        if "expires" in run.stored and expiry.has_expired(run.stored):
            return ErrorHandler(run).expire()
        delay = outages.delay_before_start(run)
        return None if delay is None else ErrorHandler(run).wait_for_database(delay)

    def _handle(self, run: Run, recorded: RecordedRun | None) -> Outcome:
        transaction = recorded and recorded.transaction
        result = raised = None
        attempt = self.environment.attempt = run.attempt
        try:
            result = run.handle()
            if transaction:
                transaction.require_commit()
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and self.environment.is_callers_thread:
                raise
            raised = error
        attempt.has_ended, self.environment.attempt = True, None
        if attempt.log and (attempt.header("track") or not isinstance(raised, Release | Skip | None)):
            save_log(attempt)
        if recorded and isinstance(raised, Block):
            raise raised
        # This is outside the except block, or an error in a hook would carry the job's error into the log.
        if raised is not None:
            if not (transaction and transaction.outcome):
                return ErrorHandler(run).raised(raised)
            run.log(logging.ERROR, "raised an error after its transaction had ended. Its outcome is unchanged.", raised)
        if transaction and transaction.outcome == ALREADY_ENDED:
            return ALREADY_ENDED
        if signals.job_succeeded.receivers and run.attempt.announces_success:
            run.notify(signals.job_succeeded, result=result)
        return recorded.succeeded() if recorded else SUCCESS

    def call(self, queue: str, body: str) -> Any:
        """Run the job once for dispatch_sync(), and return its result or raise its exception."""
        run = self._prepare(queue, body)
        try:
            result = run.handle()
        except Unloadable as unloadable:
            if ErrorHandler(run).is_to_be_dropped(unloadable.error):
                return None
            raise unloadable.error from None
        except Skip as skip:
            run.notify_discarded(str(run.fit_to_show(skip)))
            return None
        except Release:
            raise
        except Exception as error:
            run.call_failure_hooks(error)
            raise
        run.notify(signals.job_succeeded, result=result)
        return result

    def give_up(self, queue: str, body: str, error: Exception) -> Outcome:
        return ErrorHandler(self._prepare(queue, body)).fail(error)

    def _prepare(self, queue: str, body: str) -> Run:
        stored = envelope.loads(body)
        try:
            clean = self._clean_context(*stored["locale"])
        except (LookupError, ValueError, OSError, OverflowError):
            raise UnreadableEnvelope("This worker does not know the job's language or time zone.") from None
        attempt = Attempt(stored, self.connection, queue, self.environment)
        try:
            return Run(self.environment, attempt, clean, *self._find(stored))
        except (UnknownJob, UnreadableEnvelope) as error:
            return Run(self.environment, attempt, clean, error, Policy(self._shared))

    def _find(self, stored: envelope.Envelope) -> tuple[Definition, Policy]:
        definition = loading.definition_of(stored)
        if "features" in stored:
            if problem := header_problem(stored["features"]):
                raise problem
            self._known_names.add(stored["job"])
        if "options" in stored:
            try:
                given = parse_options(codec.decode_named(stored["options"], rows=False, code=True), stored["job"])
            except InvalidOption as error:
                raise UnknownJob(f"The job has options that this release cannot use. {error}") from None
            return definition, self._policy(definition, given)
        if definition not in self._policies:
            self._policies[definition] = self._policy(definition, NO_OPTIONS)
        return definition, self._policies[definition]

    def _policy(self, definition: Definition, given: OptionValues) -> Policy:
        if definition not in self._routed:
            self._routed[definition] = resolve(self._shared, routed_options(definition.name))
        return Policy(resolve(self._routed[definition], layer(definition.options, given)))
