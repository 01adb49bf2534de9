"""The check for Celery tasks in a project that does not install django_jobs.contrib.celery. It imports no Celery."""

import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from django.apps import AppConfig, apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Info

_BRIDGE = "django_jobs.contrib.celery"
_IMPORTS_CELERY = re.compile(rb"^(?:from|import) [\w.]*celery", re.MULTILINE)


def check_celery_tasks(**kwargs: object) -> list[CheckMessage]:
    if apps.is_installed(_BRIDGE):
        return []
    if str(getattr(settings, "CELERY_BROKER_URL", "")).startswith("django-jobs:"):
        text = f"CELERY_BROKER_URL is django-jobs://, which needs {_BRIDGE!r} in INSTALLED_APPS."
        return [Error(text, id="django_jobs.E070")]
    if (names := [app.name for app in apps.get_app_configs() if _has_tasks(app)]) and find_spec("celery"):
        return [
            Info(
                f"These apps have Celery tasks, which queue_work does not run: {', '.join(names)}.",
                hint=f"Keep `celery worker` running. Or add {_BRIDGE!r} to INSTALLED_APPS, "
                "and set CELERY_BROKER_URL = 'django-jobs://'.",
                id="django_jobs.I070",
            )
        ]
    return []


def _has_tasks(app: AppConfig) -> bool:
    for file in (Path(app.path, "tasks.py"), *Path(app.path).glob("tasks/*.py")):
        with suppress(OSError):
            if _IMPORTS_CELERY.search(file.read_bytes()):
                return True
    return False
