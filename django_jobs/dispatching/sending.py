"""The one way into a queue. It ties each message to the transactions that are open."""

import logging
import os
from asyncio import _get_running_loop
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from django.core.exceptions import SynchronousOnlyOperation

from django_jobs.conf import get_settings
from django_jobs.db.access import get_dialect, transact, translate_errors
from django_jobs.db.transactions import after_commits, all_or_none, is_manual, open_transactions
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.drivers import get_driver
from django_jobs.drivers.base import Driver, Outgoing, PartlyPushed
from django_jobs.exceptions import StoreUnavailable

logger = logging.getLogger("django_jobs.dispatch")


def send(
    connection: str, messages: Sequence[Outgoing], *, after_commit: bool = True, with_records: bool = False
) -> None:
    """`with_records`: the messages belong with what this transaction on JOBS["DATABASE"] writes, and with no other."""
    _refuse_event_loop()
    driver = get_driver(connection)
    transactions = open_transactions()
    if with_records or (not after_commit and driver.joins_transactions):  # A row in the transaction cannot leave it.
        transactions = [each for each in transactions if each.alias == get_settings().database]
    elif not after_commit:
        transactions = []
    if not transactions:
        driver.push(messages)
    elif driver.in_process or _involves_another_database(transactions):
        after_commits(transactions, partial(_send_late, driver, messages))
    else:
        _write_in_transaction(transactions[0], driver, messages)


def write_with_the_commit(write: Callable[[], object], *, repeatable: bool = True) -> None:
    """Write the rows of jobs that have features, all or none, if and only if the open transactions commit."""
    _refuse_event_loop()

    def write_all_or_none() -> None:
        if repeatable and not get_dialect().connection.in_atomic_block:
            transact(write, urgent=True)
        else:
            with translate_errors(), all_or_none():
                write()

    if is_deferred():
        after_commits(open_transactions(), write_all_or_none)
    else:
        write_all_or_none()


def is_deferred() -> bool:
    return _involves_another_database(open_transactions())


def _involves_another_database(transactions: Sequence[Any]) -> bool:
    return any(each.alias != get_settings().database for each in transactions)


def _refuse_event_loop() -> None:
    # An event loop cannot see the caller's transaction, so a broker would get the job before the commit.
    if _get_running_loop() and not os.environ.get("DJANGO_ALLOW_ASYNC_UNSAFE"):
        raise SynchronousOnlyOperation(
            "In async code, use `await adispatch(...)`, `await my_job.adispatch(...)` or sync_to_async(dispatch_many)."
        )


def _write_in_transaction(database: Any, driver: Driver, messages: Sequence[Outgoing]) -> None:
    if driver.joins_transactions:
        driver.push(messages)
    else:
        get_outbox(driver.name).add(messages)
    if is_manual(database):
        return  # Workers find the rows by themselves.
    # The first hook to run serves the whole transaction. What a rollback leaves here costs one empty look.
    written = vars(database).setdefault("_django_jobs_written", Counter())
    written.update((driver.name, message.queue) for message in messages)
    after_commits([database], partial(_announce, written))


def _announce(written: Counter[tuple[str, str]]) -> None:
    counts = written.copy()
    written.clear()
    unreachable = set()
    for (connection, queue), count in counts.items():
        driver = get_driver(connection)
        if driver.joins_transactions:
            driver.wake(queue)
        elif connection not in unreachable:
            try:
                get_outbox(connection).relay([queue], at_least=count, hurried=True)
            except StoreUnavailable as error:
                unreachable.add(connection)
                logger.warning("Jobs wait in the outbox until a worker can relay them. %s", error)


def _send_late(driver: Driver, messages: Sequence[Outgoing]) -> None:
    try:
        driver.push(messages)
    except StoreUnavailable as error:
        if driver.joins_transactions or driver.in_process:
            raise
        if isinstance(error, PartlyPushed):
            messages = [message for message, is_stored in zip(messages, error.stored, strict=True) if not is_stored]
        get_outbox(driver.name).add(messages)
        logger.warning("Jobs wait in the outbox until a worker can relay them. %s", error)
