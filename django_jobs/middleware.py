"""Stock middleware."""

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
    """End the job unrun when a function of its arguments says so."""

    def __init__(self, condition: Callable[..., object]) -> None:
        if not callable(condition):
            raise InvalidOption("SkipIf() takes a function with the job's parameters.")
        self.condition = condition

    def __call__(self, job: Any, call_next: Callable[[], Any]) -> Any:
        bound = as_bound(job)
        definition = bound.definition
        holds = selector(self.condition, list(definition.signature.parameters), definition.path)
        verdict = holds(definition.with_defaults(bound.arguments))
        if inspect.isawaitable(verdict):
            verdict = current_job().environment.run_async(partial(asyncio.wait_for, verdict, None))
        if verdict:
            raise Skip("Its SkipIf condition held.")
        return call_next()


class CircuitBreaker:
    """After `errors` errors in a row on any workers, release the jobs for `cool_off`. Then one tries for all."""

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
        if (wait := left.get(Marker.Kind.OPEN_UNTIL)) is not None and (wait > 0 or not self._wins_the_trial(name)):
            # Spread out, so that they do not all come back in one moment.
            raise Release((wait / 1000 if wait > 0 else min(self.cool_off, 5)) * random.uniform(1, 1.2))
        try:
            result = call_next()
        except (Release, Skip, Fail):
            raise
        except self.on:
            _keep_count(lambda: self._count_error(name))
            raise
        if left:
            _keep_count(markers.delete)
        return result

    def _wins_the_trial(self, name: str) -> bool:
        cooled = Marker.objects.filter(kind=Marker.Kind.OPEN_UNTIL, key=name, value__lte=store_now())
        return bool(transact(lambda: cooled.update(value=store_now(self.cool_off))))

    def _count_error(self, name: str) -> None:
        errors, _ = Marker.objects.select_for_update().get_or_create(kind=Marker.Kind.ERRORS, key=name)
        errors.value += 1
        errors.save()
        if errors.value >= self.errors:
            Marker.objects.update_or_create({"value": store_now(self.cool_off)}, kind=Marker.Kind.OPEN_UNTIL, key=name)


def _keep_count(write: Callable[[], object]) -> None:
    """The breaker's own trouble must not change the job's outcome."""
    try:
        transact(write)
    except (JobsError, DatabaseError) as error:
        logger.warning("A circuit breaker could not store its count. %s", error)
