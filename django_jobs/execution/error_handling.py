"""Decides what becomes of a job that did not simply succeed, and stores it."""

import logging
from contextlib import suppress
from functools import partial
from hashlib import sha256

from django_jobs import signals
from django_jobs.conf import get_settings
from django_jobs.core import envelope, expiry
from django_jobs.core.options import moment, seconds_until
from django_jobs.core.tracing import get_spans
from django_jobs.db.access import transact
from django_jobs.exceptions import (
    DeadlinePassed,
    Fail,
    InvalidOption,
    JobCrashed,
    JobInterrupted,
    JobsError,
    JobTimeout,
    MissingModel,
    RecordedError,
    Release,
    Skip,
    UnknownJob,
    UnreadableEnvelope,
)
from django_jobs.execution import errors, outages
from django_jobs.execution.failures import clear_pending_hook, store_failure, stored_exception
from django_jobs.execution.history import History
from django_jobs.execution.run import Run, Unloadable
from django_jobs.lifecycle import following, records
from django_jobs.lifecycle.outcome import ALREADY_ENDED, STORE_RETRY_DELAY, End, Ending, Outcome
from django_jobs.lifecycle.states import SKIPPED

logger = logging.getLogger("django_jobs.job")

_LONGEST_WAIT_FOR_CODE = 30


def store_unreadable(connection: str, queue: str, body: str, error: Exception) -> Outcome:
    """Store an unreadable message as a failed job, so that it blocks nothing and is not lost."""
    job_id, name = envelope.identify(body)
    stored = None
    with suppress(UnreadableEnvelope):  # The envelope may be valid, and only use a language that this worker lacks.
        stored = envelope.loads(body)
    try:
        # The id in damaged text is trusted only if it has a record, which must end so that its keys are released.
        has_record = bool(records.read([job_id]))
        job_id = job_id if has_record else sha256(body.encode(errors="replace")).hexdigest()[:32]
        record = errors.describe(error, 1)
        is_new = store_failure(job_id, name, connection, queue, body, record, has_record=has_record, stored=stored)
    except Exception:
        logger.exception("Could not store an unreadable job from %s as failed. It stays queued.", queue)
        return Outcome(Ending.POSTPONED, "its failure could not be stored", delay=STORE_RETRY_DELAY)
    if not is_new:
        return ALREADY_ENDED
    logger.error("An unreadable job from %s is now failed job %s. %s", queue, job_id, error)
    return Outcome(Ending.FAILED, errors.type_name(error))


class ErrorHandler:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.attempt = run.attempt
        self.stored = run.stored
        self.policy = run.policy
        self._number = run.attempt.attempt

    def review(self, history: History | None) -> Outcome | None:
        """Return the outcome of a job that was delivered before, or None if it should run again."""
        try:
            # A worker may have died after it stored the failure and before it acknowledged the message.
            if history and self.run.environment.with_deadline(stored_exception, self.attempt.id) is not None:
                return Outcome(Ending.FAILED, "already recorded")
        except JobsError as error:
            self.run.log(logging.WARNING, f"is postponed. {error}")
            if not (history and history.was_witnessed):
                return Outcome(Ending.POSTPONED, "its record could not be read", delay=STORE_RETRY_DELAY)
        if self.stored.get("verdict") and self.stored.get("errors"):
            last = self.stored["errors"][-1]
            return self._store_failure(RecordedError(f"{last['type']}: {last['message']}"))
        if history and (outcome := self._count_faults(history)):
            return outcome
        if self._has_run() and self.policy.is_too_late(self.stored) and not self._is_last_run():
            return self.fail(DeadlinePassed("The job's retry_until passed while it waited to run again."))
        return None

    def resume_failure_hook(self, history: History) -> None:
        """Call the hook once more if a process died after the failure was stored and before the hook finished."""
        if history.timed_out or not self.run.has_failure_hook:
            return
        with suppress(JobsError):  # If the database is down, the job is postponed and comes here again.
            exception = self.run.environment.with_deadline(stored_exception, self.attempt.id)
            # The hook is cleared first, because it may be what killed the process.
            if exception and clear_pending_hook(self.attempt.id):
                self.run.call_failure_hooks(RecordedError(exception))

    def _has_run(self) -> bool:
        return "due_again" in self.stored and bool(self.stored.get("failures") or self.stored.get("releases"))

    def _is_last_run(self) -> bool:
        """Whether the job was released until its deadline."""
        return "releases" in self.stored and self.stored.get("due_again") == self.policy.deadline(self.stored)

    def _count_faults(self, history: History) -> Outcome | None:
        if new_crashes := history.unended_starts + bool(history.death):
            how = history.death or "its worker died"
            if outcome := self._split(JobCrashed(f"The process that ran the job died ({how}).")):
                return outcome
            crashes = self.stored["crashes"] = self.stored.get("crashes", 0) + new_crashes
            self.stored["careful"] = True
            self.stored.pop("expires", None)
            error = JobCrashed(f"The process that ran the job died ({how}). Crashes so far: {crashes}.")
            if history.death:
                self._trace_kill(error, history)
            if crashes > self.policy.options["max_crashes"]:
                return self.fail(error)
            if history.death:
                self._remember(error)
                return self._retry(error, 0)
        if history.timed_out:
            timeout = JobTimeout(f"The job ran past {self.policy.timeout} s and was killed.")
            self._trace_kill(timeout, history)
            self.run.has_started = True
            return self._count_error(timeout)
        return None

    def _trace_kill(self, error: BaseException, history: History) -> None:
        if "trace" in self.stored and (spans := get_spans()):
            spans.killed(self.attempt, error, history.ran_for)

    def raised(self, error: BaseException) -> Outcome:
        if all(isinstance(each, Release) for each in errors.leaves(error)):
            error = errors.leaves(error)[0]
        if isinstance(error, JobInterrupted):
            self.run.log(logging.WARNING, f"was interrupted. {error}")
            if self.run.has_started and "expires" in self.stored:
                return self._requeue(Ending.INTERRUPTED, "", 0)  # The new envelope does not expire.
            return Outcome(Ending.INTERRUPTED)
        if isinstance(error, Unloadable):
            return self._unloadable(error.error)
        if isinstance(error, Release):
            return self._release(error)
        if isinstance(error, Skip):
            if outcome := self._split(error):
                return outcome
            self.run.notify_discarded(str(self.run.fit_to_show(error)))
            return self._skipped("It was skipped.")
        return self._count_error(error)

    def _skipped(self, reason: str) -> Outcome:
        end = End(self.attempt.id, SKIPPED, reason) if "features" in self.stored else None
        return Outcome(Ending.DISCARDED, reason, end=end)

    def expire(self) -> Outcome:
        self.run.notify_discarded(expiry.REASON)
        late = (envelope.timestamp() - expiry.deadline(self.stored)) / 1000
        detail = f"it had expired {late:.1f} s before a worker reached it"
        return self._skipped(expiry.REASON)._replace(ending=Ending.EXPIRED, detail=detail)

    def wait_for_database(self, delay: float) -> Outcome:
        return self._requeue(Ending.POSTPONED, "its database is unavailable", delay)

    def _unloadable(self, error: JobsError) -> Outcome:
        if self.is_to_be_dropped(error):
            return self._skipped("A model argument is gone.")
        waited = self.stored.get("waited_for_code", 0)
        left = get_settings().unknown_job_wait - waited
        if not isinstance(error, UnknownJob) or left <= 0:
            return self.fail(error)
        # During a rolling deploy, a worker with newer code will get the job.
        delay = min(left, _LONGEST_WAIT_FOR_CODE, max(1, waited))
        self.stored["waited_for_code"] = waited + delay
        self.run.log(logging.WARNING, f"waits for a worker that can load it. {error}")
        return self._requeue(Ending.POSTPONED, "this worker cannot load it", delay)

    def is_to_be_dropped(self, error: JobsError) -> bool:
        if not (isinstance(error, MissingModel) and self.policy.options["delete_when_missing"]):
            return False
        self.run.notify_discarded(str(error))
        return True

    def _release(self, release: Release) -> Outcome:
        try:
            delay = seconds_until(moment(release.delay))
        except ValueError as expected:
            return self.fail(InvalidOption(f"Release() takes {expected}."))
        due = None
        if self.policy.is_too_late(self.stored, delay):
            if self._is_last_run() or self.policy.is_too_late(self.stored):
                return self.fail(DeadlinePassed("The job was released again after its retry_until."))
            due = self.policy.deadline(self.stored) or 0  # The job runs once more, at its deadline.
            delay = max(0, due - envelope.timestamp()) / 1000
        self.stored["releases"] = self.stored.get("releases", 0) + 1
        self.stored.pop("outage", None)
        self.run.notify(signals.job_released, delay=delay)
        return self._requeue(Ending.RELEASED, "", delay, due)

    def _count_error(self, error: BaseException) -> Outcome:
        is_deliberate = any(isinstance(each, Fail) for each in errors.leaves(error))
        if not is_deliberate and (delay := outages.delay_after_error(self.run, error)) is not None:
            alias = self.stored["outage"]["database"]
            reason = str(self.run.fit_to_show(error)).strip().partition("\n")[0]
            self.run.log(logging.WARNING, f"waits for the database {alias!r}, and spends no try. {reason}")
            return self.wait_for_database(delay)
        if outcome := self._split(error):
            return outcome
        delay = self.policy.retry_delay(self.stored, self._number, error, self.run.afterwards)
        if delay is None:
            return self.fail(error)
        self._remember(error)
        return self._retry(error, delay, spends_try=True)

    def _split(self, error: BaseException) -> Outcome | None:
        """If other jobs shared the run, any of them may be the cause. They run again in parts, and spend no try."""
        if "features" not in self.stored or not following.may_have_followers(self.stored):
            return None
        try:
            if (count := transact(partial(following.split, self.stored))) == 1:
                return None
        except Exception as problem:
            self.run.log(logging.WARNING, f"will run again, since its call could not be split. {problem}", error)
            self.run.environment.clean_up()
            return self._requeue(Ending.POSTPONED, "its call could not be split", STORE_RETRY_DELAY)
        if isinstance(error, Skip):
            return self._requeue(Ending.POSTPONED, f"a call of {count} items was split", 0)
        self.run.log(logging.WARNING, f"had an error in a call of {count} items, which is now split.", error)
        self.run.notify(signals.job_retrying, error=error, delay=0)
        return self._requeue(Ending.RETRYING, f"{errors.type_name(error)}, so a call of {count} items was split", 0)

    def _retry(self, error: BaseException, delay: float, *, spends_try: bool = False) -> Outcome:
        self.run.log(logging.WARNING, f"will run again in {delay:.1f} s.", error)
        self.run.notify(signals.job_retrying, error=error, delay=delay)
        if spends_try:
            self.stored["failures"] = self._number
        return self._requeue(Ending.RETRYING, errors.type_name(error), delay)

    def fail(self, error: BaseException) -> Outcome:
        self._remember(error)
        return self._store_failure(error)

    def _store_failure(self, error: BaseException) -> Outcome:
        attempt, record = self.attempt, self.stored["errors"][-1]
        self.stored.pop("verdict", None)
        has_hook = self.run.has_failure_hook and self.run.environment.stores_failures
        try:
            if not self.run.environment.holds_lease():
                raise JobsError("The lease may have passed to another worker.")
            body = envelope.dumps(self.stored)
            place = attempt.id, attempt.name, attempt.connection, attempt.queue
            is_new = True
            if self.run.environment.stores_failures:
                has_record = "features" in self.stored
                is_new = store_failure(
                    *place, body, record, has_record=has_record, stored=self.stored, has_hook=has_hook
                )
        except Exception as problem:
            # The requeued envelope says that the job has failed, so the next worker only stores the failure.
            self.run.log(logging.WARNING, f"failed, and that could not be stored yet. {problem}", error)
            self.run.environment.clean_up()
            self.stored["verdict"] = Ending.FAILED
            return self._requeue(Ending.POSTPONED, "its failure could not be stored", STORE_RETRY_DELAY)
        if not is_new:
            self.run.log(logging.WARNING, "raised an error, but another run has already stored its outcome.", error)
            return ALREADY_ENDED
        self.run.log(logging.ERROR, "failed.", error)
        self.run.call_failure_hooks(error)
        if has_hook:
            with suppress(JobsError):  # A hook that stays pending runs again only if this message is delivered again.
                clear_pending_hook(attempt.id)
        return Outcome(Ending.FAILED, record["type"])

    def _remember(self, error: BaseException) -> None:
        errors.remember(self.stored, errors.describe(self.run.fit_to_show(error), self._number))

    def _requeue(self, ending: Ending, detail: str, delay: float, due: int | None = None) -> Outcome:
        if self.run.has_started:
            self.stored.pop("expires", None)
        self.stored["due_again"] = due or envelope.timestamp(delay)
        return Outcome(ending, detail, envelope.dumps(self.stored), delay)
