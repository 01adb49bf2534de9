from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from asgiref.sync import async_to_sync

from django_jobs.exceptions import Interruption

T = TypeVar("T")


class Environment:
    """Where a job runs. This one is the caller's own thread: it enforces no limit and closes no connection."""

    is_callers_thread = True
    is_in_a_worker = False  # Of the whole process, so also for a job that another job runs inline.
    stores_failures = True  # False only in a test that has no database.
    replays_steps = False  # True if a test wants a workflow to run again from the top after each step.
    # For each job of this batch that was started ahead of time: None, or the outcome that keeps it from running.
    started_ahead: dict[str, Any] | None = None

    def note_start_ahead(self) -> None:
        """Tell the supervisor that it must undo the start of any job of this batch that it takes back."""

    def upcoming(self) -> list[str]:
        """The envelopes that may still start here after the present one, in a moment or not at all."""
        return []

    @property
    def stopping(self) -> bool:
        return False

    @property
    def database_health(self) -> float:
        """The supervisor's latest DatabaseHealth."""
        return 0

    def holds_lease(self) -> bool:
        """Whether the job is certainly still ours, so that its outcome may be stored."""
        return True

    def with_deadline(self, step: Callable[..., T], *args: Any) -> T:
        """Make a call to the store, ahead of the job's code, that takes no time unless the store is silent."""
        return step(*args)

    def arm(self, timeout: float | None) -> None:
        """Job code begins, and may be interrupted."""

    def restart_timeout(self) -> None:
        """Let the job's timeout count from now."""

    def disarm(self) -> Interruption | None:
        """Job code is over. Gives the interruption that was meant for it, whether or not it was caught."""
        return None

    def require_uninterrupted(self) -> None:
        """Raise an interruption that the job has swallowed."""

    def time_used(self) -> float:
        """The share of the job's timeout that has passed."""
        return 0.0

    def clean_up(self) -> bool:
        """Leave usable connections. True if an atomic block was still open."""
        return False

    def run_async(self, function: Callable[[], Awaitable[Any]]) -> Any:
        return async_to_sync(function)()

    def off_loop(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call the synchronous rest of a job, which async middleware is waiting for."""
        return function(*args, **kwargs)
