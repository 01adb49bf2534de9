from importlib import import_module

import pytest
from django.apps import apps
from django.conf import settings
from django.core.checks import registry as checks
from django.core.management import call_command
from django.db import connection

from django_jobs import signals
from django_jobs.core import registry
from django_jobs.features.schedules import declaring
from django_jobs.testing import fake

# Celery would import the sample app's tasks.py, which needs other settings.
OTHER_APPS = [name for name in settings.INSTALLED_APPS if name != "tests.sample"]
BRIDGE = {
    "INSTALLED_APPS": [*OTHER_APPS, "tests.celery_bridge.shop", "django_jobs.contrib.celery"],
    "CELERY_BROKER_URL": "django-jobs://",
    "CELERY_RESULT_BACKEND": "django-jobs://",
    "CELERY_RESULT_EXPIRES": 0,  # So that no schedule is declared.
}


@pytest.fixture
def app(project, monkeypatch):
    """Install the bridge in the project and return its Celery app. Other tests see none of its jobs or receivers."""
    monkeypatch.setattr(checks.registry, "registered_checks", set(checks.registry.registered_checks))
    for signal in (signals.executor_started, signals.executor_stopping):
        monkeypatch.setattr(signal, "receivers", list(signal.receivers))
    schedules, names = list(declaring.declared), set(registry._by_name)
    project.override(**BRIDGE)
    if "django_jobs_celery_result" not in connection.introspection.table_names():
        call_command("migrate", "django_jobs_celery", verbosity=0)
    for model in apps.get_app_config("django_jobs_celery").get_models():
        model.objects.all().delete()
    import_module("tests.celery_bridge.shop.tasks")  # The apps were loaded before the broker's URL was overridden.
    yield import_module("tests.celery_bridge.shop").app
    declaring.declared[:] = schedules
    declared = import_module("django_jobs.contrib.celery.declaring")._declared
    for name in declared.keys() - names:
        del registry._by_name[name]
    declared.clear()


@pytest.fixture
def tasks(app):
    return import_module("tests.celery_bridge.shop.tasks")


@pytest.fixture
def queue(app):
    with fake() as queue:
        yield queue
