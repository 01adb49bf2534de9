"""Does work ahead of time, so that the first job does not wait for it and forked executors share the memory."""

import sys
from importlib import import_module

from django.conf import settings

from django_jobs.core.context import CleanContexts
from django_jobs.db.access import get_dialect
from django_jobs.drivers import get_driver

_SHAREABLE = ("asgiref.", "boto3.", "botocore.", "django.", "django_jobs.core.", "psycopg.", "psycopg2.", "redis.")
# Most apps need settings. A project may replace a backend's driver before Django imports it, as PyMySQL does.
_NOT_SHAREABLE = ("django.contrib.", "django.db.backends.")


def shareable_modules() -> list[str]:
    """Return the library modules that this process has loaded and that a clean fork server can load too."""
    return [
        name
        for name in list(sys.modules)
        if f"{name}.".startswith(_SHAREABLE) and (not name.startswith(_NOT_SHAREABLE) or name == "django.contrib.admin")
    ]


def preload(connection: str) -> None:
    # A job may be declared beside the view that dispatches it.
    if urlconf := getattr(settings, "ROOT_URLCONF", None):
        import_module(urlconf)
    CleanContexts().with_locale(settings.LANGUAGE_CODE, settings.TIME_ZONE)
    get_driver(connection).preload()
    get_dialect().preload()
