"""The language, time zone and CONTEXT values that are captured at dispatch and restored for the job."""

import json
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import Context, ContextVar, copy_context
from datetime import datetime
from functools import lru_cache
from pkgutil import resolve_name
from typing import Any, Protocol

from django.conf import settings
from django.core.cache import caches
from django.urls import set_script_prefix
from django.utils import timezone, translation

from django_jobs.conf import cached_from_settings, get_settings
from django_jobs.core import codec
from django_jobs.core.codec.zones import name_of_zone, zone_from_name
from django_jobs.exceptions import InvalidSetting, UnknownJob

_is_carrying = ContextVar("django_jobs.is_carrying", default=True)


class Carrier(Protocol):
    def capture(self) -> Any: ...
    def restore(self, value: Any) -> AbstractContextManager[Any]: ...


@cached_from_settings
def get_carriers() -> dict[str, Carrier]:
    carriers = {}
    for path in get_settings().context:
        try:
            found = resolve_name(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise InvalidSetting(f"JOBS['CONTEXT'] names {path!r}, which cannot be imported: {error}") from error
        if not (hasattr(found, "capture") and hasattr(found, "restore")):
            raise InvalidSetting(f"JOBS['CONTEXT'] names {path!r}, which needs capture() and restore(value).")
        carriers[getattr(found, "name", path)] = found() if isinstance(found, type) else found
    return carriers


def get_fair_carriers() -> dict[str, Carrier]:
    return {name: carrier for name, carrier in get_carriers().items() if getattr(carrier, "fair", False)}


def capture_fair_values() -> dict[str, Any]:
    carriers = get_fair_carriers() if _is_carrying.get() else {}
    return {name: value for name, carrier in carriers.items() if (value := carrier.capture()) is not None}


def capture_locale() -> str:
    """Return the envelope's "locale" member."""
    zone = timezone.get_current_timezone()
    name = name_of_zone(zone)
    if name is None:  # A zone from another library, such as pytz, is stored as its current offset.
        name = round(datetime.now(zone).utcoffset().total_seconds())  # type: ignore[union-attr]
    return _locale_member(translation.get_language(), name)


@lru_cache(maxsize=1024)
def _locale_member(language: str | None, zone: str | int) -> str:
    return f'"locale":[{json.dumps(language)},{json.dumps(zone)}]'


class LocaleWatch:
    """A faster capture_locale() for many jobs. The generator of the jobs may switch the language between them."""

    def __init__(self) -> None:
        self._context: Context | None = None
        self._locale = ""

    def capture(self) -> str:
        # Comparing contexts is far cheaper than asking Django.
        if self._context != (context := copy_context()):
            self._context, self._locale = context, capture_locale()
        return self._locale


def capture_context(*, for_a_key: bool = False) -> str:
    """Return the envelope's "context" member with its leading comma, or "" if there is nothing to carry.

    With `for_a_key`, include only the values that keep otherwise equal jobs from being duplicates.
    """
    carriers = get_carriers()
    if not carriers or not _is_carrying.get():
        return ""
    if for_a_key:
        # A carrier that does not say is treated as a tenant: running a duplicate is safer than dropping a job.
        carriers = {name: carrier for name, carrier in carriers.items() if getattr(carrier, "scopes_keys", True)}
    values = {name: value for name, carrier in carriers.items() if (value := carrier.capture()) is not None}
    return f',"context":{codec.encode_named(values, "JOBS[CONTEXT]", "value of")}' if values else ""


@contextmanager
def carrying_context(is_carrying: bool) -> Iterator[None]:
    """Turn the capture of CONTEXT on or off. A scheduled job, for example, must not carry an admin's request."""
    token = _is_carrying.set(is_carrying)
    try:
        yield
    finally:
        _is_carrying.reset(token)


def require_carriers(names: Iterable[str]) -> None:
    for name in names:
        if name not in get_carriers():
            # Running it anyway could touch another tenant's data.
            raise UnknownJob(f"The job carries {name!r}, which is not in this worker's JOBS['CONTEXT'].")


def restore_context(stored: dict[str, Any]) -> ExitStack:
    require_carriers(stored)
    carriers = get_carriers()
    with ExitStack() as stack:
        for name, value in codec.decode_named(stored).items():
            stack.enter_context(carriers[name].restore(value))
        return stack.pop_all()


class CleanContexts:
    """One thread's contextvars contexts, one for each locale. Each job runs in a copy, so it leaves nothing behind."""

    def __init__(self) -> None:
        self._base = Context()
        # Django keeps its cache clients in the context. Create them here, so that all jobs reuse them.
        self._base.run(caches.all)
        self._base.run(set_script_prefix, settings.FORCE_SCRIPT_NAME or "/")  # As django.setup() does.
        self.with_locale = lru_cache(maxsize=256)(self._with_locale)

    def _with_locale(self, language: str | None, zone: str | int) -> Context:
        context = self._base.copy()
        context.run(timezone.activate, zone_from_name(zone))
        if language is None:
            context.run(translation.deactivate_all)
        else:
            context.run(translation.activate, language)
        return context
