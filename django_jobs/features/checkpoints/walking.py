"""Loops that carry on where an earlier run of the job left off."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from functools import partial
from itertools import islice
from os import PathLike, fspath
from time import monotonic
from typing import Any, NamedTuple, NoReturn

from django.db.models import Manager, QuerySet
from django.db.models.query import ModelIterable

from django_jobs.core import codec
from django_jobs.core.attempt import Attempt, RunHook
from django_jobs.core.limits import digest
from django_jobs.db.transactions import open_transactions
from django_jobs.dispatching.sending import write_with_the_commit
from django_jobs.exceptions import Fail, InvalidJob, Release, UnencodableArgument
from django_jobs.features.tracking.notes import read_note, write_note
from django_jobs.models.paging import PAGE

CHECKPOINT_EVERY = 1.0
KEPT_FOR = 30 * 86400
_YIELD_AT = 0.75  # Of its timeout, a job makes way by itself. That spends no try.
MOST_RESTARTS = 25

Key = Callable[[Any], Any]


class _Place(NamedTuple):
    """The cursor of what is not a queryset."""

    done: int = 0
    last: str = ""  # A fingerprint of the last item that is done.
    length: int = 0
    restarts: int = 0  # In a row, with no sign that fewer items are left.


def walk(attempt: Attempt, items: Iterable[Any], name: str | None, key: Key | None) -> Iterator[Any]:
    if isinstance(items, set | frozenset):
        raise InvalidJob("walk() needs the same order on every run, and a set has none. Pass sorted(...).")
    if isinstance(items, Manager):
        items = items.all()
    subject = "items"
    if isinstance(items, QuerySet):
        query, subject = items.query, items.model._meta.label
        is_by_key = set(query.order_by) <= {"pk", items.model._meta.pk.name} and query.standard_ordering
        if query.is_sliced or query.combinator or not is_by_key or items._iterable_class is not ModelIterable:
            raise InvalidJob(
                "walk() goes through a queryset's models by primary key. Remove its order, slice, union or values()."
            )
        if key:
            raise InvalidJob("walk() finds its place in a queryset by primary key. Remove key=.")
    topic = digest(subject, repr(name), encoded="null", is_secret="sealed" in attempt.envelope)
    return attempt.hook(Walks).walk(items, f"walk {topic}", key)


class Walks(RunHook):
    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self._begun: set[str] = set()
        self._unsaved: dict[str, Any] = {}
        self._is_frozen = False

    def walk(self, items: Iterable[Any], topic: str, key: Key | None) -> Iterator[Any]:
        # Numbering them would not do: a run that resumes an outer loop would give an inner one another's checkpoint.
        if topic in self._begun:
            raise InvalidJob(
                "Two walks of this job would share a checkpoint. Give each its own name, "
                "as in walk(shop.orders.all(), name=f'orders of {shop.pk}')."
            )
        self._begun.add(topic)
        cursor = read_note(self.attempt.id, topic)
        if isinstance(items, QuerySet):
            return self._steps(topic, _rows_after(items, cursor))
        return self._steps(topic, self._items_after(items, _Place(*cursor or ()), topic, key))

    def _steps(self, topic: str, steps: Iterator[tuple[Any, Any]]) -> Iterator[Any]:
        environment, saved_at = self.attempt.environment, monotonic()
        used = environment.time_used()
        cursor = None
        for next_cursor, item in steps:
            step, used = environment.time_used() - used, environment.time_used()
            must_make_way = environment.stopping or used + step > _YIELD_AT
            if cursor is not None and must_make_way and not (self._is_frozen or open_transactions()):
                self._end_run(Release())
            additions = self.attempt.additions
            yield item
            if self.attempt.must_raise:  # An inner walk was cut short, so this item is not done.
                raise self.attempt.must_raise
            # A later run must come back to this item, or the links that it added would be lost.
            self._is_frozen |= self.attempt.additions != additions
            if self._is_frozen:
                continue
            cursor = next_cursor
            # In a transaction the work may yet roll back, so a checkpoint counts only if it commits with it.
            if not open_transactions():
                self._unsaved[topic] = cursor
            if monotonic() > saved_at + CHECKPOINT_EVERY:
                saved_at = monotonic()
                self._save(topic, cursor)
        if cursor is not None:
            self._save(topic, cursor)

    def _items_after(
        self, items: Iterable[Any], place: _Place, topic: str, key: Key | None
    ) -> Iterator[tuple[Any, Any]]:
        start, length = max(0, place.done - 1), len(items) if isinstance(items, Sized) else 0
        rest: Iterator[Any]
        if isinstance(items, Sequence):
            rest = map(items.__getitem__, range(start, length))
        else:
            rest = islice(items, start, None)
        if place.done and [self._fingerprint(item, key) for item in islice(rest, 1)] != [place.last]:
            # The items have shifted, so the position would skip some. An iterator cannot rewind, but the job can.
            restarts = 0 if length < place.length else place.restarts + 1
            self._unsaved[topic] = tuple(_Place(restarts=restarts % MOST_RESTARTS))
            if restarts < MOST_RESTARTS:
                self._end_run(Release())
            advice = "Give it a key= that picks what stays the same in each. If the loop uses them up, pass a list."
            self._end_run(
                Fail(f"walk() has started again {restarts} times, as its items differ between runs. {advice}")
            )
        for position, item in enumerate(rest, place.done + 1):
            yield (position, self._fingerprint(item, key), length, 0 if place.done else place.restarts), item

    def _fingerprint(self, item: Any, key: Key | None) -> str:
        try:
            return digest(encoded=codec.encode_named({"item": _plain(key(item) if key else item)}, "walk()", "loop's"))
        except UnencodableArgument as error:
            self._end_run(Fail(f"{error} To find its place again, walk() needs key=, as in key=lambda item: item.id."))

    def _end_run(self, error: Exception) -> NoReturn:
        """An `except Exception` around the loop must not make it look complete."""
        self.attempt.must_raise = error
        raise error from None

    def _save(self, topic: str, cursor: Any) -> None:
        write_with_the_commit(partial(write_note, self.attempt, topic, cursor, KEPT_FOR), never_early=True)
        self._unsaved.pop(topic, None)

    def close(self) -> None:
        for topic, cursor in list(self._unsaved.items()):
            self._save(topic, cursor)


def _plain(value: Any) -> Any:
    """With text for paths, and lists for tuples, which may be named ones."""
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return fspath(value) if isinstance(value, PathLike) else value


def _rows_after(rows: QuerySet[Any], cursor: Any) -> Iterator[tuple[Any, Any]]:
    """Each row with the cursor that says it is done."""
    ordered = rows.order_by("pk")
    while page := list((ordered if cursor is None else ordered.filter(pk__gt=cursor))[:PAGE]):
        for row in page:
            cursor = row.pk  # Before the job sees the row, since deleting it clears its key.
            yield cursor, row
