"""The built-in job middleware."""

import asyncio
import inspect
import logging
import random
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import DatabaseError
from django.db.models import F

from django_jobs import parsing
from django_jobs.core.attempt import current_job
from django_jobs.core.definition import as_bound
from django_jobs.core.limits import selector
from django_jobs.core.options import PARSERS
from django_jobs.db.access import store_now, transact
from django_jobs.exceptions import Fail, InvalidOption, JobsError, JobTimeout, Release, Skip
from django_jobs.models import Marker

logger = logging.getLogger("django_jobs.job")


class SkipIf:
    """Skip the job if `condition`, called with the job's arguments, returns true."""

    def __init__(self, condition: Callable[..., object]) -> None:
        if not callable(condition):
            raise InvalidOption("SkipIf() takes a function with the job's parameters.")
        self.condition = condition

    def __call__(self, job: Any, call_next: Callable[[], Any]) -> Any:
        bound = as_bound(job)
        definition = bound.definition
        evaluate = selector(self.condition, list(definition.signature.parameters), definition.path)
        should_skip = evaluate(definition.with_defaults(bound.arguments))
        if inspect.isawaitable(should_skip):
            should_skip = current_job().environment.run_async(partial(asyncio.wait_for, should_skip, None))
        if should_skip:
            raise Skip("Its SkipIf condition was true.")
        return call_next()


class CircuitBreaker:
    """After `errors` errors in a row on any workers, postpone the jobs for `cool_off`.

    Then one job runs as a trial. If it succeeds, the others run again too.
    """

    def __init__(
        self,
        errors: int = 5,
        cool_off: float | timedelta = 60,
        *,
        name: str | None = None,
        on: type[BaseException] | tuple[type[BaseException], ...] = (Exception, JobTimeout),
    ) -> None:
        try:
            self.errors = parsing.whole_number(errors, lowest=1)
            self.cool_off = parsing.positive_seconds(cool_off)
            self.name = name and parsing.display_name(name)
            self.on = PARSERS["retry_on"](on)
        except ValueError as expected:
            raise InvalidOption(f"CircuitBreaker(): expected {expected}.") from None

    def __call__(self, job: Any, call_next: Callable[[], Any]) -> Any:
        name = self.name or current_job().name
        markers = Marker.objects.filter(key=name, kind__in=(Marker.Kind.ERRORS, Marker.Kind.OPEN_UNTIL))
        left = dict(markers.values_list("kind", F("value") - store_now()))
        wait = left.get(Marker.Kind.OPEN_UNTIL)
        if wait is not None and wait > (self.cool_off + 2) * 1000:  # The database's clock has been set back.
            _store_count(partial(markers.filter(kind=Marker.Kind.OPEN_UNTIL).update, value=store_now(self.cool_off)))
            wait = self.cool_off * 1000
        if wait is not None and (wait > 0 or not self._claim_trial(name)):
            # Add jitter, so that the postponed jobs do not all come back at the same moment.
            raise Release((wait / 1000 if wait > 0 else min(self.cool_off, 5)) * random.uniform(1, 1.2))
        try:
            result = call_next()
        except (Release, Skip, Fail):
            raise
        except self.on:
            _store_count(lambda: self._count_error(name))
            raise
        if left:
            _store_count(markers.delete)
        return result

    def _claim_trial(self, name: str) -> bool:
        cooled = Marker.objects.filter(kind=Marker.Kind.OPEN_UNTIL, key=name, value__lte=store_now())
        return bool(transact(lambda: cooled.update(value=store_now(self.cool_off))))

    def _count_error(self, name: str) -> None:
        errors, _ = Marker.objects.select_for_update().get_or_create(kind=Marker.Kind.ERRORS, key=name)
        errors.value += 1
        errors.save()
        if errors.value >= self.errors:
            Marker.objects.update_or_create({"value": store_now(self.cool_off)}, kind=Marker.Kind.OPEN_UNTIL, key=name)


def _store_count(write: Callable[[], object]) -> None:
    """Run the write, and only log a database error: it must not change the job's outcome."""
    try:
        transact(write)
    except (JobsError, DatabaseError) as error:
        logger.warning("A circuit breaker could not store its count. %s", error)
