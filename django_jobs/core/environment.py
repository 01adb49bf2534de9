from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from asgiref.sync import async_to_sync

from django_jobs.exceptions import Interruption

T = TypeVar("T")


class Environment:
    """Where a job runs. This base class is the caller's own thread, which has no timeout and closes no connection."""

    is_callers_thread = True
    is_in_a_worker = False  # This describes the process, so it is also true for a job that another job runs inline.
    stores_failures = True  # False only in a test that has no database.
    replays_steps = False  # True if a test wants a workflow to run again from the top after each step.
    # For each assigned job that was started ahead of time: None, or the outcome that keeps it from running.
    started_ahead: dict[str, Any] | None = None
    attempt: Any = None  # The Attempt whose code this thread is running.

    def note_start_ahead(self) -> None:
        """Tell the supervisor that it must undo the start of any assigned job that it takes back."""

    def upcoming(self) -> list[str]:
        """Return the envelopes that this thread will run next, unless the supervisor takes them back."""
        return []

    @property
    def stopping(self) -> bool:
        return False

    @property
    def database_health(self) -> float:
        """The supervisor's latest DatabaseHealth."""
        return 0

    def holds_lease(self) -> bool:
        """Whether this worker certainly still has the job's lease, and so may store its outcome."""
        return True

    def with_deadline(self, step: Callable[..., T], *args: Any) -> T:
        """Make a quick query before the job's code runs. A worker gives up if the store does not answer."""
        return step(*args)

    def arm(self, timeout: float | None, grace: float) -> None:
        """Start the timeout. From now on, the job's code may be interrupted."""

    def restart_timeout(self) -> None:
        """Let the job's timeout count from now."""

    def disarm(self) -> Interruption | None:
        """Stop the timeout. Return the job's interruption, if it had one, even if the job caught it."""
        return None

    def require_uninterrupted(self) -> None:
        """If the job was interrupted and caught the interruption, raise it again."""

    def time_used(self) -> float:
        """Return the fraction of the job's timeout that has passed."""
        return 0.0

    def clean_up(self) -> bool:
        """Make the database connections usable again. Return True if an atomic block was still open."""
        return False

    def around_atomic(self) -> AbstractContextManager[None]:
        """Return a block for around an atomic step. queue_run needs one, since it moves JOBS["DATABASE"] elsewhere."""
        return nullcontext()

    def run_async(self, function: Callable[[], Awaitable[Any]]) -> Any:
        return async_to_sync(function)()

    def off_loop(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call the synchronous code that async middleware awaits through call_next()."""
        return function(*args, **kwargs)
