import sys

from django.apps import AppConfig
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext_lazy as _

from django_jobs.parsing import needs_extra

try:
    import celery  # noqa: F401
except ImportError as error:
    raise ImproperlyConfigured(f"INSTALLED_APPS has {__package__}, {needs_extra('celery', error)}") from error

import django_jobs.contrib.celery.aliases  # noqa: F401 (Another app's ready() may send a task.)


class CeleryConfig(AppConfig):
    name = "django_jobs.contrib.celery"
    label = "django_jobs_celery"
    verbose_name = _("Celery tasks")

    def ready(self) -> None:
        if sys.argv[1:2] == ["queue_listen"]:
            return  # Only its child process runs tasks, and queue_listen itself must survive a broken tasks module.
        # Imported here: this module loads before the models do.
        from django_jobs.contrib.celery import beat, declaring, project, workers
        from django_jobs.contrib.celery.checks import check_celery

        checks.register(check_celery, "django_jobs")
        app = project.get_app()
        if project.is_bridged(app):
            project.import_tasks(app)
            for name in app.tasks:
                declaring.declare(name)
            beat.declare_schedules(app)
            workers.connect()
