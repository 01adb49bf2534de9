"""Does once, before the fork, what each executor would do for itself. They then share the memory, and start sooner."""

from importlib import import_module

from django.conf import settings

from django_jobs.core.context import CleanContexts
from django_jobs.db.access import get_dialect
from django_jobs.dispatching.features import features_among
from django_jobs.drivers import get_driver


def preload(connection: str) -> None:
    # A job may be declared beside the view that dispatches it.
    if urlconf := getattr(settings, "ROOT_URLCONF", None):
        import_module(urlconf)
    CleanContexts().with_locale(settings.LANGUAGE_CODE, settings.TIME_ZONE)
    features_among()
    get_driver(connection).preload()
    get_dialect().preload()
