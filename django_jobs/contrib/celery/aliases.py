"""Teaches Celery the URL django-jobs:// on import. The `celery` command imports this through an entry point."""

import click
import django
from celery.app.backends import BACKEND_ALIASES
from django.apps import apps
from kombu.transport import TRANSPORT_ALIASES

from django_jobs.contrib.celery import SCHEME


def _transport() -> str:
    if not apps.apps_ready:  # Commands such as `celery call` do not set Django up.
        django.setup()
    return "django_jobs.contrib.celery.transport:Transport"


TRANSPORT_ALIASES[SCHEME] = _transport
BACKEND_ALIASES[SCHEME] = "django_jobs.contrib.celery.results:Backend"

# Celery requires the entry point to name a command.
command = click.Command(SCHEME, hidden=True, no_args_is_help=True, help="Use `manage.py queue_work` to run tasks.")
