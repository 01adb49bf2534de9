import sys
import time
from contextlib import suppress
from importlib import import_module

from django.apps import AppConfig, apps
from django.core import checks
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext_lazy as _

from django_jobs.checks import check_database_version, check_mailers, check_settings
from django_jobs.conf import get_settings, get_startup_settings
from django_jobs.contrib.unbridged_celery import check_celery_tasks
from django_jobs.core import registry
from django_jobs.core.error_reports import protect_error_mails
from django_jobs.core.logs import watch_log_records
from django_jobs.core.monitoring import sentry_support
from django_jobs.db import prepare_for_a_second_writer
from django_jobs.db.cursors import hide_own_statements
from django_jobs.drivers import register_driver
from django_jobs.exceptions import InvalidSetting, JobsError
from django_jobs.private_apis import is_test_run

# This runs on import, because another app's ready() may dispatch a job before this app's ready() is called.
register_driver("sync", "django_jobs.execution.inline.SyncDriver")
watch_log_records()  # A format that names job_id must also work while the other apps load.
# A project that uses none of this app's own jobs never imports them.
registry.register_lazily("django_jobs.broadcast", "django_jobs.contrib.broadcasting")
registry.register_lazily("django_jobs.mail", "django_jobs.contrib.mail")
registry.register_lazily("django_jobs.retry_failed_jobs", "django_jobs.operations.bulk")
registry.register_lazily("django_jobs.delete_failed_jobs", "django_jobs.operations.bulk")


class DjangoJobsConfig(AppConfig):
    name = "django_jobs"
    verbose_name = _("Jobs")
    default_auto_field = "django.db.models.BigAutoField"
    # Roughly when Python started. A worker restarts if queue_restart was run after this time.
    code_loaded_at = time.monotonic() - time.thread_time()

    def ready(self) -> None:
        checks.register(check_settings, "django_jobs")
        checks.register(check_mailers, "django_jobs")
        checks.register(check_celery_tasks, "django_jobs")
        checks.register(check_database_version, checks.Tags.database)
        hide_own_statements()
        protect_error_mails()
        sentry_support()  # Importing it registers its event processor.
        import_module("django_jobs.api")  # This installs the features.
        if sys.argv[1:2] == ["queue_listen"]:
            return  # Only its child process runs jobs, and queue_listen itself must survive a broken jobs module.
        autodiscover_modules("jobs", "listeners")
        if apps.is_installed("django_jobs.contrib.notifications"):
            autodiscover_modules("notifications")
        try:
            modules = get_startup_settings().modules
        except InvalidSetting:
            return  # The system check reports it.
        prepare_for_a_second_writer(get_settings().database)
        post_migrate.connect(_record_database_name, sender=self)
        for module in modules:
            try:
                import_module(module)
            except ModuleNotFoundError as error:
                if not f"{module}.".startswith(f"{error.name}."):
                    raise  # The module exists but is broken. The system check reports a missing module.


def _record_database_name(using: str, **kwargs: object) -> None:
    from django_jobs.drivers.environments import record_database_name  # It needs the models.

    has_broker = any(each.driver not in ("database", "sync") for each in get_settings().connections.values())
    if has_broker and using == get_settings().database and not is_test_run():
        with suppress(JobsError):  # This app's tables may not exist yet. Workers record the name too.
            record_database_name()
