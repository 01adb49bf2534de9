"""Every use of a private API of Django or the standard library. tests/test_private_apis.py has a test for each."""

import traceback

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.utils import DatabaseErrorWrapper


def connection_that_raised(error: BaseException) -> BaseDatabaseWrapper | None:
    """Return the connection behind one of Django's database errors, which does not name its alias."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code is DatabaseErrorWrapper.__exit__.__code__:
            return frame.f_locals["self"].wrapper  # type: ignore[no-any-return]
    return None
