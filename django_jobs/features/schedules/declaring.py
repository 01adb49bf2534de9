"""schedule() records a schedule. It raises no error for a wrong one: the system checks report that."""

from __future__ import annotations

import inspect
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack
from zoneinfo import ZoneInfo

from asgiref.sync import iscoroutinefunction
from django.apps import apps
from django.utils import timezone

from django_jobs import parsing
from django_jobs.conf import get_settings
from django_jobs.core.composite import Composite
from django_jobs.core.context import capture_locale
from django_jobs.core.definition import BoundJob, Dispatchable, as_bound
from django_jobs.core.options import Duration, Options, OptionValues, layer, parse_options
from django_jobs.dispatching.route import Route, new_id
from django_jobs.drivers import get_driver, stand_ins
from django_jobs.exceptions import InvalidJob, InvalidSchedule
from django_jobs.features.schedules.commands import command_job, require_command, words_of
from django_jobs.features.schedules.timing import Cron, Interval, Timing, as_datetime, as_slot
from django_jobs.introspection import signature_of

if TYPE_CHECKING:
    from django_jobs.models import StoredSchedule

logger = logging.getLogger("django_jobs")

CATCH_UP = 3600

declared: list[Schedule] = []


class Plan(NamedTuple):
    """A validated schedule."""

    name: str
    former_names: tuple[str, ...]
    work: BoundJob | Composite
    options: OptionValues
    timing: Timing
    zone: tzinfo
    catch_up: float
    overlap: bool
    runs_inline: bool
    when: Callable[[datetime], object] | None = None
    row: StoredSchedule | None = None

    def declines(self, slot: int) -> bool:
        """Whether the schedule's when= skips this slot."""
        if self.when is None:
            return False
        with timezone.override(self.zone):
            return not self.when(as_datetime(slot).astimezone(self.zone))


class Schedule:
    def __init__(self, work: Any, name: str | None, given: dict[str, Any], options: OptionValues, origin: str) -> None:
        self.origin = origin
        self.name = origin if name is None else name
        self._work, self._given, self._options = work, given, options
        self._former_names: tuple[str, ...] = ()
        with suppress(ValueError, InvalidJob):  # plan() raises the same error later.
            if isinstance(work, Composite):
                self._work = work.repeatable()
            resolved = self._resolved()  # This also declares a command's job, which every process needs.
            if name is None:
                self._take_name_of(resolved)

    def __repr__(self) -> str:
        return f"<Schedule {self.name}>"

    def _resolved(self) -> BoundJob | Composite:
        if isinstance(self._work, str):
            return command_job(words_of(self._work))
        if isinstance(self._work, Composite):
            return self._work
        # A job that needs no arguments may be passed without .job() or ().
        if hasattr(self._work, "_meta") and (isinstance(self._work, type) or not hasattr(self._work, "_bound")):
            return self._work.options().job()  # type: ignore[no-any-return]
        return as_bound(self._work)

    def _take_name_of(self, work: BoundJob | Composite) -> None:
        """Name the schedule after its job. The name omits arguments and timing, so that a deploy may change them."""
        if isinstance(self._work, str):
            self.name = f"manage.py {words_of(self._work)[0]}"
        elif isinstance(work, Composite) and work.name:
            self.name = work.name
        elif first := next(_jobs_of(work), None):
            self.name, self._former_names = first.name, first.definition.aliases

    def plan(self) -> Plan:
        """Validate the schedule and return its plan, or raise InvalidSchedule."""
        try:
            return self._plan()
        except Exception as error:  # A limit's key function may raise anything.
            raise InvalidSchedule(f"The schedule {self.name!r} at {self.origin}: {error}") from error

    def _plan(self) -> Plan:
        given, work = self._given, self._resolved()
        if isinstance(self._work, str):
            require_command(words_of(self._work)[0])
        if (given["cron"] is None) == (given["every"] is None):
            raise ValueError("give either cron= or every=.")
        if rivals := [other.origin for other in declared if other is not self and other.name == self.name]:
            raise ValueError(f"the schedule at {rivals[0]} has the same name. Give each its own name=.")
        zone, options = zone_of(given["tz"]), parse_options(self._options, "schedule()")
        if isinstance(work, BoundJob):
            work, options = work.with_options(options), {}
        runs_inline = False
        for job in _jobs_of(work):
            route = Route(job.definition, layer(options, job.options))
            route.serialize_with_headers(job, new_id(), capture_locale())
            runs_inline |= get_driver(route.connection).runs_inline
        return Plan(
            name=_parsed("name", parsing.display_name, self.name),
            former_names=self._former_names,
            work=work,
            options=options,
            timing=Interval(given["every"]) if given["cron"] is None else Cron(given["cron"], zone),
            zone=zone,
            catch_up=math.inf if given["catch_up"] is None else _parsed("catch_up", parsing.seconds, given["catch_up"]),
            overlap=_parsed("overlap", parsing.flag, given["overlap"]),
            runs_inline=runs_inline,
            when=_condition(given.get("when")),
        )

    def slots_between(self, start: datetime, end: datetime) -> list[datetime]:
        """Return the run times after `start`, up to and including `end`, in UTC. This reads no clock or database."""
        first, last = (as_slot(timezone.make_aware(at) if timezone.is_naive(at) else at) for at in (start, end))
        return list(map(as_datetime, self.plan().timing.between(first, last)))


def _jobs_of(work: BoundJob | Composite) -> Iterator[BoundJob]:
    return work.jobs() if isinstance(work, Composite) else iter([work])


def _parsed(name: str, parse: Any, value: object) -> Any:
    try:
        return parse(value)
    except ValueError as expected:
        raise ValueError(f"{name} must be {expected}, not {value!r}.") from None


def _condition(when: Any) -> Callable[[datetime], object] | None:
    """Return a function of the slot's time. The given function gets that time only if it has a parameter for it."""
    if when is None:
        return None
    if callable(when) and not iscoroutinefunction(when):
        for arguments in ((), (None,)):
            with suppress(TypeError):
                signature_of(when).bind(*arguments)
                return when if arguments else lambda slot: when()
    raise ValueError("when must be a function that is not async, and takes the slot's time or nothing.")


def zone_of(given: Any) -> tzinfo:
    if given is None or isinstance(given, tzinfo):
        return given or timezone.get_default_timezone()
    try:
        return ZoneInfo(given)
    except (LookupError, ValueError, TypeError, OSError):
        raise ValueError(f"tz={given!r} is not a time zone. Use a name such as 'Europe/Paris'.") from None


def schedule(
    job: Dispatchable | Composite | str,
    /,
    cron: str | None = None,
    *,
    every: Duration | None = None,
    tz: str | tzinfo | None = None,
    name: str | None = None,
    catch_up: Duration | None = CATCH_UP,
    overlap: bool = False,
    when: Callable[[], object] | Callable[[datetime], object] | None = None,
    **options: Unpack[Options],
) -> Schedule:
    """Have the workers dispatch a job, a chain, a batch or a management command at set times. Call it in jobs.py."""
    caller: Any = inspect.currentframe().f_back  # type: ignore[union-attr]
    given = {"cron": cron, "every": every, "tz": tz, "catch_up": catch_up, "overlap": overlap, "when": when}
    declared.append(Schedule(job, name, given, options, f"{caller.f_globals.get('__name__')}:{caller.f_lineno}"))
    if apps.ready and not stand_ins:
        logger.warning(
            "No worker will run the schedule %r at %s, because schedule() was called after Django had started. "
            "Call it at the top level of an app's jobs.py. To run a job once at a later time, dispatch it with delay=.",
            declared[-1].name,
            declared[-1].origin,
        )
    return declared[-1]


def require_workable(each: Schedule) -> None:
    """Raise InvalidSchedule if no worker can run the schedule. Allow that if the whole project uses the sync driver."""
    if each.plan().runs_inline and not get_driver(get_settings().default).runs_inline:
        raise InvalidSchedule(
            f"The schedule {each.name!r} at {each.origin} uses a sync connection, which has no worker to run it. "
            "Give it another connection=."
        )
