"""Functions that higher layers provide at start-up, for the public methods of classes in lower layers.

For example, Batch is a model, but Batch.cancel() needs the lifecycle. api/__init__.py sets every name here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from django_jobs.api.ticket import Ticket
    from django_jobs.core.attempt import Attempt
    from django_jobs.features.flows.current import RunningChain
    from django_jobs.models import Batch, FailedJob, StoredSchedule

ticket: Callable[[str], Ticket]
read_store_clock: Callable[[], int]
check_stored_schedule: Callable[[StoredSchedule], dict[str, str]]
retry_failed_job: Callable[[FailedJob], bool]
add_to_flow: Callable[[Batch, Any], int]
cancel_flow: Callable[[Batch], bool]
results_of_flow: Callable[[Batch], Iterator[Any]]
batch_of: Callable[[Attempt], Batch | None]
chain_of: Callable[[Attempt], RunningChain | None]
report_progress: Callable[[Attempt, float, float | None, str], None]
walk: Callable[[Attempt, Iterable[Any], str | None, Callable[[Any], Any] | None], Iterator[Any]]
