"""Validates a StoredSchedule, and makes its plan."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta, tzinfo
from functools import lru_cache
from typing import Any

from django.db import Error as DatabaseError
from django.db.models import Model

from django_jobs import parsing
from django_jobs.conf import get_settings
from django_jobs.core import registry
from django_jobs.core.context import capture_locale
from django_jobs.core.definition import BoundJob, Definition
from django_jobs.dispatching.route import new_id, route_for
from django_jobs.drivers import get_driver, stand_ins
from django_jobs.exceptions import InvalidSchedule, JobsError
from django_jobs.features.schedules.declaring import CATCH_UP, Plan, declared, zone_of
from django_jobs.features.schedules.stored_arguments import Loaded, from_json, load_objects, to_json
from django_jobs.features.schedules.timing import Cron, Interval, Timing
from django_jobs.models import StoredSchedule
from django_jobs.models.schedules import name_of_job


def schedulable_jobs() -> list[Definition]:
    return [definition for definition in registry.definitions() if definition.is_schedulable]


def timing_of(row: StoredSchedule) -> Timing:
    return _timing(row.cron, row.every, zone_of(row.tz or None))


@lru_cache(maxsize=4096)  # Many customers choose the same times.
def _timing(cron: str, every: timedelta | None, zone: tzinfo) -> Timing:
    if bool(cron) == (every is not None):
        raise ValueError("Give either cron or every, but not both.")
    return Cron(cron, zone) if cron else Interval(every)


def objects_in(rows: Iterable[StoredSchedule]) -> Loaded:
    """Load the model objects in the arguments of many schedules at once, for plan_of()."""
    return load_objects((definition, row.arguments) for row in rows if (definition := registry.get(row.job)))


def plan_of(row: StoredSchedule, loaded: Loaded | None = None) -> Plan:
    """Return the plan, or raise InvalidSchedule. update() and fixtures validate nothing, and a deploy changes jobs."""
    try:
        _require_own_name(row.name)
        work = _bind(_definition(row.job), row.arguments, loaded or {})
        return Plan(
            name=row.name,
            former_names=(),
            work=work,
            options={},
            timing=timing_of(row),
            zone=zone_of(row.tz or None),
            catch_up=CATCH_UP,
            overlap=False,
            runs_inline=get_driver(route_for(work).connection).runs_inline,
            row=row,
        )
    except (ValueError, JobsError) as error:
        raise InvalidSchedule(f"The stored schedule {row.name!r} cannot run. {error}") from error


def check(row: StoredSchedule) -> dict[str, str]:
    """Convert the row's values to those that are stored, and return the problem of each field that has one."""
    problems: dict[str, str] = {}

    @contextmanager
    def checking(field: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, JobsError) as error:
            problems[field] = str(error).strip()

    with checking("name"):
        _require_own_name(row.name)
    with checking("tz"):
        row.tz = str(row.tz or "")
        zone_of(row.tz or None)
    with checking("every" if row.every is not None and not row.cron else "cron"):
        row.cron, row.every = row.cron or "", _as_duration(row.every)
        _timing(row.cron, row.every, zone_of(None))
    with checking("job"):
        row.job = name_of_job(row.job)
        definition = _definition(row.job)
        _require_a_worker(definition)
        with checking("arguments"):
            row.arguments = to_json(definition, {} if row.arguments is None else row.arguments)
            work = _bind(definition, row.arguments, {})
            route_for(work).serialize_with_headers(work, new_id(), capture_locale())
            _require_no_secret(work, row.arguments)
    return problems


def _require_no_secret(work: BoundJob, stored: dict[str, Any]) -> None:
    plain = [name for name in stored if not isinstance(work.arguments.get(name), Model)]
    if plain and route_for(work).options["encrypt"]:
        raise ValueError(
            f"{work.name} is encrypted, but a schedule would store {plain[0]!r} as plain text. "
            "Pass only model objects, and let the job read the rest from them."
        )


def _as_duration(every: Any) -> timedelta | None:
    return None if every is None else timedelta(milliseconds=Interval(every).length)


def _require_own_name(name: str) -> None:
    try:
        parsing.display_name(name)
    except ValueError as expected:
        raise ValueError(f"The name must be {expected}.") from None
    for rival in declared:
        if rival.name == name:
            raise ValueError(f"The schedule at {rival.origin} has the same name. Choose another.")


def _definition(name: object) -> Definition:
    if not isinstance(name, str):
        raise ValueError("Give the job itself or its name, and put its arguments in `arguments`.")
    definition = registry.get(name)
    if definition is None:
        names = [each.name for each in schedulable_jobs()]
        raise ValueError(f"No job is named {name!r}. {parsing.suggestion(name, names) if names else ''}")
    if not definition.is_schedulable:
        raise ValueError(f"{name} is not schedulable. Add schedulable=True to its @job(...), or to its class line.")
    return definition


def _require_a_worker(definition: Definition) -> None:
    if stand_ins:  # A test may declare its own jobs, and needs no worker.
        return
    if definition.module:
        raise ValueError(f"Workers do not import {definition.module} at start-up. Add it to JOBS['MODULES'].")
    runs_inline = get_driver(route_for(BoundJob(definition, {})).connection).runs_inline
    if runs_inline and not get_driver(get_settings().default).runs_inline:
        raise ValueError(f"{definition.name} uses a sync connection, which has no worker to run it.")


def _bind(definition: Definition, stored: Any, loaded: Loaded) -> BoundJob:
    arguments = from_json(definition, stored, loaded)
    try:
        return definition.sender.options().job(**arguments)  # type: ignore[attr-defined, no-any-return]
    except (JobsError, DatabaseError):
        raise
    except Exception as error:  # A job class's own code raised it. Omit its message, which may quote an argument.
        raise ValueError(f"{definition.name} raised {type(error).__name__} for these arguments.") from error
