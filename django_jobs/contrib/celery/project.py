"""The project's Celery app, and where its tasks are sent."""

from functools import cache
from typing import Any

from celery import current_app
from celery.fixups.django import DjangoFixup

from django_jobs.contrib.celery import SCHEME

URL = f"{SCHEME}://"


@cache
def get_app() -> Any:
    """Return the app that was current when Django started. Celery's own current app differs between threads."""
    return current_app._get_current_object()


def is_bridged(app: Any) -> bool:
    return str(app.conf.broker_write_url).startswith(URL)


def import_tasks(app: Any) -> None:
    """Import the modules that `celery worker` imports."""
    for fixup in app._fixups:
        if isinstance(fixup, DjangoFixup):
            # This would call django.setup() and run the system checks, while Django is still starting.
            fixup.worker_fixup.validate_models = lambda: None
    app.loader.import_default_modules()
    app.finalize(auto=True)


def destination(url: str, queue: str) -> dict[str, Any]:
    """Return the job options for a broker's URL and a Celery queue. The queue `celery` is the connection's default."""
    options = {} if queue == "celery" else {"queue": queue}
    if connection := url.removeprefix(URL).strip("/"):
        options["connection"] = connection
    return options
