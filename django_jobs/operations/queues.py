"""Finds the stores behind a connection, and empties a queue."""

from contextlib import suppress

from django_jobs.conf import get_settings
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.drivers import get_driver
from django_jobs.drivers.base import Driver
from django_jobs.drivers.environments import get_environment
from django_jobs.exceptions import InvalidSetting, StoreUnavailable
from django_jobs.operations import clearing
from django_jobs.operations.tables import Progress, no_progress


def queued_connection(name: str | None) -> str:
    """Return the name of this connection, or of the default one. Raises InvalidSetting if it has no queues."""
    name = get_settings().connection(name).name
    if get_driver(name).runs_inline:
        raise InvalidSetting(f"The connection {name!r} runs jobs at once and has no queues. Name another.")
    return name


def queued_connections(only: str | None = None) -> list[str]:
    if only:
        return [queued_connection(only)]
    return [name for name in get_settings().connections if not get_driver(name).runs_inline]


def outbox_of(connection: str) -> Driver | None:
    return None if get_driver(connection).joins_transactions else get_outbox(connection).rows


def reveal_unsent(connection: str) -> bool:
    """Make the outbox show the jobs whose dispatchers died before they pushed them. Return whether there were any."""
    if get_driver(connection).push_log:
        with suppress(StoreUnavailable):  # The caller reports the outage when it reads the store.
            outbox = get_outbox(connection)
            return outbox.sweep(outbox.rows.queues()) > 0
    return False


def stores_of(connection: str) -> list[Driver]:
    """Return the outbox, if there is one, and then the driver. Jobs move in that order, so a reader misses none."""
    reveal_unsent(connection)
    return [store for store in (outbox_of(connection), get_driver(connection)) if store]


def count_waiting(connection: str, queue: str) -> int:
    stores = stores_of(connection)
    in_no_store = clearing.blocked(connection, queue) + clearing.lost(connection, queue, stores)
    return sum(store.stats(queue).waiting for store in stores) + len(in_no_store)


def clear(connection: str, queue: str, progress: Progress = no_progress) -> int:
    """Delete the waiting jobs, and return their number. Jobs that workers have reserved still run."""
    get_driver(connection).stats(queue)  # With the broker down, fail before the outbox is emptied.
    if not get_driver(connection).joins_transactions:
        get_environment().refuse_to_clear(connection, get_driver(connection).peek(queue))
    progress(0)
    return clearing.clear(connection, queue, stores_of(connection), progress)
