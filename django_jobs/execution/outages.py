"""Makes jobs wait for a database that is down, read-only or out of connections, so that they spend no try on it.

A job that meets an outage is requeued, and its envelope names the database. Before it runs again, the executor checks
that database. The executor also remembers the outage, and holds back other jobs that are likely to meet it.
"""

import math
import threading
from dataclasses import dataclass, field
from time import monotonic, sleep

from django.db import DEFAULT_DB_ALIAS, Error, connections

from django_jobs.conf import get_settings
from django_jobs.core.envelope import OutageRecord
from django_jobs.db.access import dialect_of, is_supported
from django_jobs.db.availability import DatabaseHealth, DatabaseOutage, find_outage
from django_jobs.db.dialect import Dialect
from django_jobs.exceptions import JobTimeout
from django_jobs.execution.run import Run

# A job can break its own connection, which looks like an outage. After this many such runs, its errors count.
MOST_FREE_RUNS = 5
LONGEST_DELAY = 30
_REMEMBER_FOR = 10  # Seconds after a database's last failure in which jobs check it before they start.
_RECONNECT_AFTER = 0.5
_TRUST_FOR = 0.1
_PAUSE = 0.05


@dataclass
class _Trouble:
    """What this process knows about one database's recent failures."""

    failed_at: float = -math.inf
    is_read_only: bool = False
    job_names: set[str] = field(default_factory=set)  # The jobs that have met it.
    users: set[Dialect] = field(default_factory=set)  # The threads' connections that have passed a check since.

    def has_users(self, besides: Dialect | None = None) -> bool:
        return any(user.connection.connection is not None for user in self.users - {besides})


class _Thread(threading.local):
    checked_at = -math.inf


_troubles: dict[str, _Trouble] = {}
_thread = _Thread()


def delay_before_start(run: Run) -> float | None:
    """Return the seconds for which to requeue a job whose database is not working, or None if it may start."""
    if not (_troubles or "outage" in run.stored or run.policy.runs_once) or run.environment.is_callers_thread:
        return None
    if _waited(run) >= get_settings().database_wait:
        return None
    for outage in _databases_to_check(run):
        if not run.environment.with_deadline(_works, outage):
            return _hold_back(run, outage)
    if "outage" in run.stored:
        run.stored["outage"]["waited"] = 0  # A later outage gets the full wait again.
    return None


def delay_after_error(run: Run, error: BaseException) -> float | None:
    """Return the seconds for which to requeue a job that an outage made raise, or None if the error counts."""
    outage = find_outage(error)
    if isinstance(error, JobTimeout) and run.environment.database_health == DatabaseHealth.SILENT:
        outage = DatabaseOutage(get_settings().database, is_read_only=False)
    if run.environment.is_callers_thread or not outage:
        return None
    _note_failure(outage).job_names.add(run.attempt.name)
    if outage.alias in connections:
        dialect_of(connections[outage.alias]).disconnect()  # After a failover, a new connection finds the new primary.
    if run.has_started and (run.policy.runs_once or run.policy.is_too_late(run.stored)):
        return None
    runs = run.stored["outage"]["runs"] if "outage" in run.stored else 0
    if runs >= MOST_FREE_RUNS or _waited(run) >= get_settings().database_wait:
        return None
    return _hold_back(run, outage, new_runs=1)


def _waited(run: Run) -> float:
    return run.stored["outage"]["waited"] if "outage" in run.stored else 0


def _hold_back(run: Run, outage: DatabaseOutage, new_runs: int = 0) -> float:
    """Pause this thread, so that the worker does not spin through its backlog. Then return the job's delay."""
    waited, runs = _waited(run), run.stored["outage"]["runs"] if "outage" in run.stored else 0
    if (trouble := _troubles.get(outage.alias)) and trouble.has_users():
        pause, delay = _RECONNECT_AFTER, 0.0  # The database is only full. A thread with a connection can take the job.
    else:
        pause, delay = _PAUSE, min(LONGEST_DELAY, 1 + waited / 10)
    run.stored["outage"] = OutageRecord(
        database=outage.alias,
        read_only=outage.is_read_only,
        waited=round(waited + pause + delay, 2),
        runs=runs + new_runs,
    )
    sleep(pause)
    return delay


def _databases_to_check(run: Run) -> list[DatabaseOutage]:
    now, queue_alias, runs_once = monotonic(), get_settings().database, run.policy.runs_once
    must_write: dict[str, bool] = {}
    for alias, trouble in list(_troubles.items()):
        is_main, has_met_it = alias in (DEFAULT_DB_ALIAS, queue_alias), run.attempt.name in trouble.job_names
        if now > trouble.failed_at + _REMEMBER_FOR:
            _troubles.pop(alias, None)
        # Another database may be one shard of many, so it holds back only jobs that cannot afford to try it.
        elif (is_main or has_met_it) if runs_once else (is_main and has_met_it):
            must_write[alias] = trouble.is_read_only
    if runs_once and now > _thread.checked_at + _TRUST_FOR:
        # An open connection may have died or become read-only. A job with one try must learn that before it starts.
        if run.environment.database_health or dialect_of(connections[queue_alias]).is_connected:
            must_write[queue_alias] = True
        _thread.checked_at = -math.inf if must_write else now
    if (record := run.stored.get("outage")) and record["waited"]:
        must_write[record["database"]] = must_write.get(record["database"], False) or record["read_only"]
    known = [alias for alias in must_write if alias in connections and is_supported(connections[alias])]
    return [DatabaseOutage(alias, must_write[alias]) for alias in known]


def _works(outage: DatabaseOutage) -> bool:
    """Check the database on this thread's connection. That stays open, so the job is sure to have one."""
    dialect, trouble = dialect_of(connections[outage.alias]), _troubles.get(outage.alias)
    if dialect.is_connected:
        if _passes(dialect, outage, trouble):
            return True
    elif trouble and monotonic() < trouble.failed_at + _RECONNECT_AFTER:
        return False
    return _passes(dialect, outage, trouble)


def _passes(dialect: Dialect, outage: DatabaseOutage, trouble: _Trouble | None) -> bool:
    try:
        dialect.read_clock()
        works = not outage.is_read_only or dialect.accepts_writes()
        if works and trouble and trouble.has_users(besides=dialect):
            works = not dialect.is_nearly_full()  # Leave some connections to the site. Each process may keep one.
    except Error:
        works = False
    dialect.connection.queries_log.clear()
    if not works:
        dialect.disconnect()
        _note_failure(outage)
    elif trouble:
        trouble.users.add(dialect)
    else:
        _thread.checked_at = monotonic()
    return works


def _note_failure(outage: DatabaseOutage) -> _Trouble:
    trouble = _troubles.setdefault(outage.alias, _Trouble())
    trouble.failed_at = monotonic()
    trouble.is_read_only |= outage.is_read_only
    return trouble
