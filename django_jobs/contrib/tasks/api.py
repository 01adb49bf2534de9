"""Imports django.tasks, or before Django 6.0 the django-tasks backport."""

from importlib import import_module
from typing import Any

import django
from django.core.exceptions import ImproperlyConfigured

_PACKAGE, _JSON = ("django.tasks", "django.utils.json")
if django.VERSION < (6, 0):
    _PACKAGE, _JSON = "django_tasks", "django_tasks.utils"

try:
    base: Any = import_module(f"{_PACKAGE}.base")
except ModuleNotFoundError as error:
    raise ImproperlyConfigured("Before Django 6.0, JobsBackend needs the backport: pip install django-tasks") from error
BaseTaskBackend: Any = import_module(f"{_PACKAGE}.backends.base").BaseTaskBackend
TaskResultDoesNotExist: type[Exception] = import_module(f"{_PACKAGE}.exceptions").TaskResultDoesNotExist
normalize_json: Any = import_module(_JSON).normalize_json
signals: Any = import_module(f"{_PACKAGE}.signals")
