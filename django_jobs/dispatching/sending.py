"""Every message enters a queue through send(), which ties it to the open transactions."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from django.core.exceptions import SynchronousOnlyOperation

from django_jobs.conf import get_settings
from django_jobs.db.access import get_dialect, transact, translate_errors
from django_jobs.db.migration_state import explain_old_tables
from django_jobs.db.transactions import after_commits, open_transactions
from django_jobs.dispatching.after_commit import write_in_transaction
from django_jobs.dispatching.commit_wait import Cancel, CommitWait, wait_for_commits
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.drivers import get_driver
from django_jobs.drivers.base import Driver, Outgoing, PartlyPushed
from django_jobs.drivers.environments import get_environment
from django_jobs.exceptions import JobsError, StoreUnavailable

logger = logging.getLogger("django_jobs.dispatch")

# Set while write_with_the_commit() writes jobs that must also wait for another database's commit.
_records_wait: ContextVar[CommitWait | None] = ContextVar("django_jobs.records_wait", default=None)


def send(
    connection: str, messages: Sequence[Outgoing], *, after_commit: bool = True, with_records: bool = False
) -> None:
    """Queue the messages. Pass `with_records` if they belong to records that this transaction has changed."""
    _refuse_event_loop()
    driver = get_driver(connection)
    own, others = _split_transactions()
    if with_records:
        others = list(wait.others) if (wait := _records_wait.get()) else []
    elif not after_commit:
        own, others = own if driver.joins_transactions else [], []  # A queue row cannot leave its transaction.
    if not (own or others):
        _push(driver, messages)
    elif driver.in_process or not own:
        after_commits(own + others, partial(_push, driver, messages), first=not driver.in_process)
    elif others:
        (_records_wait.get() or wait_for_commits(others)).write(driver, messages, with_records)
    else:
        write_in_transaction(own[0], driver, messages)


def write_with_the_commit(write: Callable[[], object], *, repeatable: bool = True, never_early: bool = False) -> None:
    """Call `write` to store jobs that have records. Its rows are written all or none, with the open transactions.

    `repeatable` means that `write` can be called again after a deadlock. With `never_early`, the rows wait for
    every other database's commit, though a crash then loses them. That suits a checkpoint.
    """
    _refuse_event_loop()

    def write_all_or_none() -> None:
        with explain_old_tables():
            if repeatable and not get_dialect().connection.in_atomic_block:
                transact(write, urgent=True)
            else:
                with translate_errors() as dialect, dialect.transaction(urgent=True, savepoint=True):
                    write()

    own, others = _split_transactions()
    if not others:
        write_all_or_none()
    elif never_early or not own:
        after_commits(own + others, write_all_or_none, first=True)
    else:
        previous = _records_wait.set(wait_for_commits(others))
        try:
            write_all_or_none()
        finally:
            _records_wait.reset(previous)


def cancel_on_rollback(cancel: Cancel, job_ids: Iterable[str]) -> None:
    """Have `cancel` called, in a transaction, for new records whose transaction on another database rolls back."""
    if wait := _records_wait.get():
        wait.records[cancel].extend(job_ids)


def is_deferred() -> bool:
    """Return whether write_with_the_commit() would wait, because only other databases have an open transaction."""
    own, others = _split_transactions()
    return bool(others) and not own


def _split_transactions() -> tuple[list[Any], list[Any]]:
    """Return the open transaction on JOBS["DATABASE"], in a list, and those on the other databases."""
    own: list[Any] = []
    others: list[Any] = []
    for each in open_transactions():
        (own if each.alias == get_settings().database else others).append(each)
    return own, others


def _refuse_event_loop() -> None:
    # An event loop cannot see the caller's transaction, so a broker would get the job before the commit.
    if is_in_event_loop() and not os.environ.get("DJANGO_ALLOW_ASYNC_UNSAFE"):
        raise SynchronousOnlyOperation(
            "In async code, use `await adispatch(...)`, `await my_job.adispatch(...)` or sync_to_async(dispatch_many)."
        )


def is_in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _push(driver: Driver, messages: Sequence[Outgoing]) -> None:
    """Push the messages now. If the broker is down, write them to the outbox."""
    if driver.joins_transactions or driver.in_process:
        driver.push(messages)
        return
    try:
        driver.push(get_environment().stamp(messages))
    except StoreUnavailable as error:
        if isinstance(error, PartlyPushed):
            messages = [message for message, is_stored in zip(messages, error.stored, strict=True) if not is_stored]
        try:
            get_outbox(driver.name).add(messages)
        except JobsError as outbox_error:
            raise StoreUnavailable(f"{error} The outbox could not take the job either. {outbox_error}") from error
        logger.warning("Jobs wait in the outbox until a worker can relay them. %s", error)
