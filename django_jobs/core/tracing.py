"""Imports the OpenTelemetry spans only if JOBS["TRACING"] is on, because they need an extra."""

from types import ModuleType

from django_jobs import parsing
from django_jobs.conf import cached_from_settings, get_settings
from django_jobs.exceptions import InvalidSetting


@cached_from_settings
def get_spans() -> ModuleType | None:
    """Return the module `core.spans`, or None if tracing is off."""
    if not get_settings().tracing:
        return None
    try:
        from django_jobs.core import spans
    except ImportError as error:
        raise InvalidSetting(f"JOBS['TRACING'] is True, {parsing.needs_extra('opentelemetry', error)}") from error
    return spans
