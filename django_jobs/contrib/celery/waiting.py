"""Raises an error if code waits for a task that its own transaction has not committed. It would wait for ever."""

from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import Any
from weakref import WeakValueDictionary

from celery.result import AsyncResult, ResultSet

from django_jobs import BoundJob
from django_jobs.db.transactions import after_commits, is_manual, open_transactions
from django_jobs.dispatching.route import Route
from django_jobs.drivers import get_driver

_uncommitted: WeakValueDictionary[str, "_Uncommitted"] = WeakValueDictionary()


class _Uncommitted:
    """A callback for the commit. A commit or a rollback drops the only reference to it."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    def __call__(self) -> None:
        self.connection = None


def note_dispatch(task_id: str, job: BoundJob, options: dict[str, Any]) -> None:
    if transactions := [each for each in open_transactions() if not is_manual(each)]:
        route = Route(job.definition, options)
        if route.after_commit or get_driver(route.connection).joins_transactions:
            _guard_waits()
            _uncommitted[str(task_id)] = callback = _Uncommitted(transactions[0])
            after_commits(transactions[:1], callback)


@cache
def _guard_waits() -> None:
    """Celery has no hook that every result backend calls before it waits."""
    for owner, names in ((AsyncResult, ("get", "wait")), (ResultSet, ("join", "join_native", "iter_native"))):
        for name in names:
            setattr(owner, name, _guarded(getattr(owner, name)))


def _guarded(wait: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(wait)
    def wait_if_committed(result: Any, *args: Any, **kwargs: Any) -> Any:
        if _uncommitted and (transactions := open_transactions()):
            for task_id in _ids_behind(result):
                if (found := _uncommitted.get(task_id)) and found.connection in transactions:
                    raise RuntimeError(
                        f"The task {task_id} is sent when this transaction commits, so waiting for its result here "
                        "would never end. Wait after the atomic block. Under ATOMIC_REQUESTS, decorate the view with "
                        "transaction.non_atomic_requests."
                    )
        return wait(result, *args, **kwargs)

    return wait_if_committed


def _ids_behind(result: Any) -> Iterator[str]:
    """Yield the ids of a result, of its members and of the results that come before it in a chain."""
    seen, waiting = set(), [result]
    while waiting:
        if (each := waiting.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            waiting += [each.parent, *getattr(each, "results", ())]
            yield str(getattr(each, "id", ""))
