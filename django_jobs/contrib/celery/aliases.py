"""Teaches Celery the URL django-jobs:// on import. The `celery` command imports this through an entry point."""

from importlib import import_module

import click
import django
from celery.app.backends import BACKEND_ALIASES
from django.apps import apps
from kombu.transport import TRANSPORT_ALIASES

from django_jobs.contrib.celery import SCHEME

_MODULES = {"Transport": "transport", "Backend": "results"}

TRANSPORT_ALIASES[SCHEME] = f"{__name__}:Transport"
BACKEND_ALIASES[SCHEME] = f"{__name__}:Backend"

# Celery requires the entry point to name a command.
command = click.Command(SCHEME, hidden=True, no_args_is_help=True, help="Use `manage.py queue_work` to run tasks.")


def __getattr__(name: str) -> object:
    """Both classes need the models, and commands such as `celery call` and `celery result` do not set Django up."""
    if name not in _MODULES:
        raise AttributeError(name)
    if not apps.apps_ready:
        django.setup()
    return getattr(import_module(f"{__package__}.{_MODULES[name]}"), name)
