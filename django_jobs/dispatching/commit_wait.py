"""Jobs that are written in the queue's transaction while a transaction is also open on another database.

Two databases cannot commit together. So the jobs' rows commit with the queue's database, reserved by the dispatcher.
The dispatcher releases the rows when the other databases commit, and withdraws them if one rolls back.
If the dispatcher dies, a worker rescues the rows.
"""

import logging
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from django_jobs import private_apis
from django_jobs.db.access import get_dialect, transact
from django_jobs.db.sessions import SupervisorSession
from django_jobs.db.transactions import after_commits, is_open
from django_jobs.dispatching.after_commit import announce_after_commit
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.drivers.base import Driver, Outgoing
from django_jobs.drivers.database.reserved_rows import ReservedRows, dispatcher_grace

logger = logging.getLogger("django_jobs.dispatch")

Cancel = Callable[[Sequence[str]], object]


class CommitWait:
    """The jobs that were dispatched inside the same atomic blocks of the other databases."""

    def __init__(self, key: object, others: Sequence[Any]) -> None:
        self.others = others
        self.records: dict[Cancel, list[str]] = defaultdict(list)  # Job ids, by the function that cancels them.
        self._key = key
        self._database = get_dialect().connection
        self._rows: dict[tuple[str, bool], ReservedRows] = {}  # By connection, and whether the jobs have records.
        after_commits(others, self._committed, first=True, on_rollback=self._rolled_back)

    def write(self, driver: Driver, messages: Sequence[Outgoing], with_records: bool) -> None:
        ready_early = 0 if driver.joins_transactions else driver.abilities.longest_delay
        rows = self._rows.setdefault((driver.name, with_records), ReservedRows(driver.name, ready_early))
        rows.counts.update(message.queue for message in messages)
        get_outbox(driver.name).rows.insert(messages, token=rows.token)
        if not private_apis.is_in_test_case(self._database):
            _waits.start_renewing()

    def renew(self) -> None:
        for rows in list(self._rows.values()):
            transact(rows.renew)

    def _committed(self) -> None:
        if _waits.remove(self._key, self):
            self._release()

    def _rolled_back(self) -> None:
        # A forked child or the garbage collector can also drop the callback. Neither may use this connection.
        if not _waits.remove(self._key, self) or get_dialect().connection is not self._database:
            return
        try:
            # If a commit or its callback failed, the project did not choose this rollback. The data that it
            # committed to the queue's database still needs its jobs.
            if is_open(self._database) or not private_apis.is_handling_commit_error():
                transact(self._withdraw, urgent=True, savepoint=True)
            self._release()
        except Exception as error:
            if not self._database.needs_rollback:
                logger.warning("Jobs may run although their transaction on another database rolled back. %s", error)

    def _withdraw(self) -> None:
        for cancel, ids in self.records.items():
            cancel(ids)
        # A job with a record keeps its message. The worker reads the record, and drops the message if it is cancelled.
        for (_, with_records), rows in self._rows.items():
            if not with_records:
                rows.delete()

    def _release(self) -> None:
        for (connection, _), rows in self._rows.items():
            if transact(rows.release, urgent=True, savepoint=True):
                announce_after_commit(connection, rows.counts.elements())


class _Waits:
    """The process's unfinished waits. One thread renews their rows, and ends when there are none."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_key: dict[object, CommitWait] = {}
        self._is_renewing = False

    def get(self, others: Sequence[Any]) -> CommitWait:
        key = tuple((connection, private_apis.own_savepoints(connection)) for connection in others)
        if key not in self._by_key:
            self._by_key[key] = CommitWait(key, others)
        return self._by_key[key]

    def remove(self, key: object, wait: CommitWait) -> bool:
        return self._by_key.get(key) is wait and bool(self._by_key.pop(key))

    def start_renewing(self) -> None:
        with self._lock:
            if not self._is_renewing:
                threading.Thread(target=self._renew, name="jobs-commit-wait", daemon=True).start()
                self._is_renewing = True

    def _renew(self) -> None:
        while True:
            earlier = list(self._by_key.values())
            time.sleep(dispatcher_grace() / 5)
            with self._lock:
                if not self._by_key:
                    self._is_renewing = False
                    return
            # Most waits end within milliseconds. Only the longer ones are worth a database connection.
            if slow := [wait for wait in list(self._by_key.values()) if wait in earlier]:
                try:
                    with closing(SupervisorSession()):
                        for wait in slow:
                            wait.renew()
                except Exception as error:
                    logger.warning("Jobs may start before their transaction on another database commits. %s", error)


_waits = _Waits()
wait_for_commits = _waits.get
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_waits.__init__)  # type: ignore[misc]
