"""Recognizes secrets by their names."""

import re
from functools import lru_cache

from django.conf import settings
from django.views.debug import SafeExceptionReporterFilter, get_default_exception_reporter_filter

_SECRET_NAME = re.compile(r"cookie|session|sess_?id|(?<![a-z])(sid|sig|otp|pwd|jwt)(?![a-z])|credential|csrf", re.I)
_LONGEST_CACHED = 100


def is_secret(name: str) -> bool:
    """Return whether the value of an argument, key, header or parameter with this name must be masked."""
    # A project's own filter does not have to subclass Django's.
    reporter = get_default_exception_reporter_filter()
    hidden = getattr(reporter, "hidden_settings", SafeExceptionReporterFilter.hidden_settings)
    matches = _matches if len(name) <= _LONGEST_CACHED else _matches.__wrapped__
    return matches(hidden, name) or name == settings.SESSION_COOKIE_NAME


@lru_cache(maxsize=1024)  # A search masks the same few names in thousands of jobs.
def _matches(hidden: re.Pattern[str], name: str) -> bool:
    return bool(hidden.search(name) or _SECRET_NAME.search(name))
