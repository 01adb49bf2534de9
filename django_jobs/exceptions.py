from datetime import datetime, timedelta

from django.core.exceptions import ImproperlyConfigured


class Release(Exception):
    """Raise in a job to put it back on the queue. It spends no try."""

    def __init__(self, delay: float | timedelta | datetime = 0) -> None:
        super().__init__(delay)
        self.delay = delay


class Fail(Exception):
    """Raise in a job to fail it at once, with no retry."""


class Skip(Exception):
    """Raise in a job or middleware to end the job as neither a success nor a failure."""


class Interruption(BaseException):
    """The worker is stopping this run. Not an Exception, so that `except Exception` lets it pass."""


class JobTimeout(Interruption):
    """The job ran past its timeout."""


class JobInterrupted(Interruption):
    """The worker had to stop, or lost its lease. The job runs again and spends no try."""


class Suspended(BaseException):
    """The job leaves its worker to wait. Not an Exception, so that `except Exception` lets it pass."""


class JobsError(Exception):
    """The base of every error that django_jobs reports."""


class InvalidSetting(JobsError, ImproperlyConfigured):
    """The JOBS setting is wrong, or needs a package that is not installed."""


class InvalidJob(JobsError, TypeError):
    """A job is declared or dispatched in a way that cannot work."""


class InvalidOption(InvalidJob, ValueError):
    """An option is unknown, or its value is wrong."""


class UnencodableArgument(InvalidJob, ValueError):
    """An argument would not arrive as it left, or is past a limit."""


class InvalidSchedule(InvalidJob):
    """A schedule is declared in a way that cannot work, or none has that name."""


class StoreUnavailable(JobsError):
    """The queue's store did not answer in time, or refused the write."""


class NotMigrated(JobsError):
    """This app's tables do not exist."""


class NoCurrentJob(JobsError, LookupError):
    """current_job() was called outside a running job."""


class UnreadableEnvelope(JobsError):
    """A stored job is corrupt, or has a format that this release does not know."""


class UnknownJob(JobsError):
    """This process lacks the code for a stored job, or its arguments do not fit the code."""


class MissingModel(JobsError):
    """The row behind a model argument is gone."""


class JobCrashed(JobsError):
    """The process died while it ran the job."""


class TransactionLeftOpen(JobsError):
    """The job returned inside an atomic block, so its writes were rolled back."""


class TransactionBroken(JobsError):
    """An atomic job returned with its transaction marked for rollback."""


class BatchFinished(JobsError):
    """A batch that has finished or been cancelled takes no more members."""


class NotTracked(JobsError, LookupError):
    """A ticket's job was not tracked, or its record has been pruned."""


class JobFailed(JobsError):
    """The job that was waited for has failed."""


class JobCancelled(JobsError):
    """The job that was waited for was cancelled or skipped."""


class DeadlinePassed(JobsError):
    """The job asked to wait beyond its retry_until."""


class RecordedError(JobsError):
    """Stands in for an exception that was raised in another process."""


class InvalidWorkflow(JobsError, Fail):
    """A workflow is written or used in a way that cannot work."""


class WorkflowEnded(JobsError):
    """A workflow that has ended takes no events."""


class WaitTimedOut(JobsError, Fail):
    """The event that a workflow waited for did not come in time."""


class ChildFailed(JobFailed, Fail):
    """A workflow's child has failed. The child has had its own tries, so the workflow is not tried again."""


class ChildCancelled(JobCancelled, Fail):
    """A workflow's child was cancelled or skipped."""
