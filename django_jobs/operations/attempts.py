"""Lists a job's attempts, from the errors in its envelope and its runs in the recent history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from django_jobs.core.envelope import ErrorRecord
from django_jobs.models import JobRun
from django_jobs.operations.finding import FoundJob
from django_jobs.operations.masking import mask_urls

# After these errors, another process may have stored the outcome, so the history does not have the job's run time.
_KILLS = ("JobCrashed", "JobTimeout")


@dataclass
class AttemptInfo:
    number: int | None  # Counted across manual retries too. A release does not start a new attempt.
    outcome: str
    finished_at: int
    seconds: float | None = None
    worker: str | None = None
    error: str | None = None
    traceback: str | None = None


def attempts_of(job: FoundJob, runs: Sequence[JobRun]) -> list[AttemptInfo]:
    """Return the attempts, oldest first."""
    errors = job.stored.get("errors", []) if job.stored else []
    raised = {number: _raised(number, error) for number, error in _numbered(errors)}
    attempts = list(raised.values())
    if job.failed and not errors:
        at = int(job.failed.failed_at.timestamp() * 1000)
        error, traceback = mask_urls(job.failed.exception), _masked(job.failed.traceback)
        attempts.append(AttemptInfo(None, "failed", at, error=error, traceback=traceback))
    for run in (each for each in runs if each.worker):  # A cancellation in the queue is not an attempt.
        has_raised = run.outcome in ("retrying", "failed")
        if not (attempt := raised.get(run.attempt) if has_raised else None):
            outcome = "failed" if has_raised else run.outcome
            attempts.append(attempt := AttemptInfo(run.attempt, outcome, run.finished_at, error=run.detail or None))
        attempt.worker, attempt.seconds = run.worker, None if run.detail in _KILLS else run.seconds
    return sorted(attempts, key=lambda attempt: (attempt.number or 0, attempt.finished_at))


def _numbered(errors: Sequence[ErrorRecord]) -> Iterator[tuple[int, ErrorRecord]]:
    """An error's own number starts again at 1 after a manual retry, and has gaps where old errors were dropped."""
    number = previous = 0
    for error in errors:
        number, previous = number + max(1, error["attempt"] - previous), error["attempt"]
        yield number, error


def _raised(number: int, error: ErrorRecord) -> AttemptInfo:
    text = mask_urls(f"{error['type']}: {error['message']}" if error["message"] else error["type"])
    return AttemptInfo(number, "failed", error["at"], error=text, traceback=_masked(error["traceback"]))


def _masked(traceback: str) -> str | None:
    """Mask the messages. The lines of a frame are left as they are, since a file's path would look like a URL."""
    lines, is_frame = [], False
    for line in traceback.rstrip().splitlines():
        is_frame = line.startswith('  File "') or (is_frame and line.startswith("  "))
        lines.append(line if is_frame else mask_urls(line))
    return "\n".join(lines) or None
