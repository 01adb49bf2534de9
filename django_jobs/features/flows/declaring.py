"""chain() and batch(), which describe work. dispatch() starts it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from django_jobs import parsing
from django_jobs.core.composite import Composite
from django_jobs.core.definition import BoundJob, Dispatchable, as_bound
from django_jobs.core.options import OptionValues
from django_jobs.exceptions import InvalidJob, InvalidOption
from django_jobs.models import Batch

Member: TypeAlias = Dispatchable | Composite


@dataclass(frozen=True, repr=False)
class Flow(Composite):
    members: Iterable[Member]
    sequential: bool
    name: str
    then: Member | None
    catch: Member | None
    finally_: Member | None
    allow_failures: bool = False
    cancel_on_failure: bool = False

    def __post_init__(self) -> None:
        try:
            parsing.flag(self.allow_failures)
            parsing.flag(self.cancel_on_failure)
        except ValueError as expected:
            raise InvalidOption(f"allow_failures and cancel_on_failure must be {expected}.") from None
        try:
            parsing.display_name(self.name or "none")
        except ValueError as expected:
            raise InvalidOption(f"The name of a chain or batch must be {expected}.") from None

    if not TYPE_CHECKING:

        @property
        def dispatch(self) -> object:
            raise AttributeError(f"Write dispatch({'chain' if self.sequential else 'batch'}(...)) to send it.")

    def launch(self, options: OptionValues, headers: Mapping[str, Any]) -> Batch:
        from django_jobs.features.flows.filling import launch

        return launch(self, options, headers)

    def repeatable(self) -> Flow:
        def kept(member: Any) -> Any:
            return member.repeatable() if isinstance(member, Composite) else member

        callbacks = {role: kept(getattr(self, role)) for role in ("then", "catch", "finally_")}
        return replace(self, members=tuple(map(kept, self.members)), **callbacks)

    def jobs(self) -> Iterator[BoundJob]:
        callbacks = [each for each in (self.then, self.catch, self.finally_) if each is not None]
        for member in (*self.members, *callbacks):
            yield from member.jobs() if isinstance(member, Composite) else [as_bound(member)]


class _ReadOnce:
    """Refuses to read a generator twice. It would be empty, and an empty flow reports success."""

    def __init__(self, members: Iterator[Member]) -> None:
        self._members: Iterator[Member] | None = members

    def __iter__(self) -> Iterator[Member]:
        members, self._members = self._members, None
        if members is None:
            raise InvalidJob("This chain or batch has used up its generator. Build it again, or build it from a list.")
        return members


def members_of(given: Iterable[Member] | Member) -> Iterable[Member]:
    """Return the members. A single one counts as a list of one."""
    if isinstance(given, Iterator):
        return _ReadOnce(given)
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def links_of(given: tuple[Member | Iterable[Member], ...]) -> Iterable[Member]:
    """Return the members, which were given as several arguments or as one iterable."""
    return members_of(given[0]) if len(given) == 1 else given  # type: ignore[return-value]


def chain(
    *links: Member | Iterable[Member],
    name: str = "",
    then: Member | None = None,
    catch: Member | None = None,
    finally_: Member | None = None,
) -> Flow:
    """Run the links one after another, stopping at one that fails. Pass them as arguments, or as one iterable."""
    return Flow(links_of(links), True, str(name or ""), then, catch, finally_)


def batch(
    jobs: Iterable[Member] | Member = (),
    *more: Member,
    name: str = "",
    then: Member | None = None,
    catch: Member | None = None,
    finally_: Member | None = None,
    allow_failures: bool = False,
    cancel_on_failure: bool = False,
) -> Flow:
    """Run the jobs in parallel, and count how they end. Pass them as one iterable, or as arguments."""
    return Flow(
        links_of((jobs, *more)), False, str(name or ""), then, catch, finally_, allow_failures, cancel_on_failure
    )
