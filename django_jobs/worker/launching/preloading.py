"""Does work ahead of time, so that the first job does not wait for it and forked executors share the memory."""

import sys
from importlib import import_module

from django.conf import settings

from django_jobs.core.context import CleanContexts
from django_jobs.db.access import get_dialect

# A broker's client is left out. The supervisor talks to the broker, and an executor does so only if a job dispatches.
_SHAREABLE = ("asgiref.", "django.", "django_jobs.core.", "psycopg.", "psycopg2.", "sqlparse.")
# Most apps need settings. A project may replace these backends' drivers before Django imports them, as PyMySQL does.
_NOT_SHAREABLE = (
    "django.contrib.",
    *(f"django.db.backends.{vendor}" for vendor in ("mysql", "oracle", "sqlite3")),
)


def shareable_modules() -> list[str]:
    """Return the library modules that this process has loaded and that a clean fork server can load too."""
    return [
        name
        for name in list(sys.modules)
        if f"{name}.".startswith(_SHAREABLE) and (not name.startswith(_NOT_SHAREABLE) or name == "django.contrib.admin")
    ]


def preload() -> None:
    # A job may be declared beside the view that dispatches it.
    if urlconf := getattr(settings, "ROOT_URLCONF", None):
        import_module(urlconf)
    CleanContexts().with_locale(settings.LANGUAGE_CODE, settings.TIME_ZONE)
    get_dialect().preload()
