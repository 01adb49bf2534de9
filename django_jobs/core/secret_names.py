"""Recognizes secrets by their names."""

import re

from django.conf import settings
from django.views.debug import SafeExceptionReporterFilter, get_default_exception_reporter_filter

_SECRET_NAME = re.compile(r"cookie|session|sess_?id|(?<![a-z])(sid|sig|otp|pwd|jwt)(?![a-z])|credential|csrf", re.I)


def is_secret(name: str) -> bool:
    """Return whether the value of an argument, key, header or parameter with this name must be masked."""
    # A project's own filter does not have to subclass Django's.
    reporter = get_default_exception_reporter_filter()
    hidden = getattr(reporter, "hidden_settings", SafeExceptionReporterFilter.hidden_settings)
    return bool(hidden.search(name) or _SECRET_NAME.search(name)) or name == settings.SESSION_COOKIE_NAME
