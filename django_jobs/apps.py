import sys
import time
from contextlib import suppress
from importlib import import_module

from django.apps import AppConfig, apps
from django.core import checks
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext_lazy as _

from django_jobs.checks import check_mailers, check_settings
from django_jobs.conf import get_settings, get_startup_settings
from django_jobs.core.error_reports import protect_error_mails
from django_jobs.core.monitoring import sentry_support
from django_jobs.db import prepare_for_a_second_writer
from django_jobs.db.cursors import hide_own_statements
from django_jobs.exceptions import InvalidSetting, JobsError
from django_jobs.private_apis import is_test_run


class DjangoJobsConfig(AppConfig):
    name = "django_jobs"
    verbose_name = _("Jobs")
    default_auto_field = "django.db.models.BigAutoField"
    # About when Python started. A queue_restart that came later is meant for this process.
    code_loaded_at = time.monotonic() - time.thread_time()

    def ready(self) -> None:
        checks.register(check_settings, "django_jobs")
        checks.register(check_mailers, "django_jobs")
        hide_own_statements()
        protect_error_mails()
        sentry_support()  # Importing it registers its event processor.
        if sys.argv[1:2] == ["queue_listen"]:
            return  # It must outlive a broken jobs module, and only its child runs jobs.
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
                    raise  # The module exists and is broken. A missing one is for the system check.


def _record_database_name(using: str, **kwargs: object) -> None:
    from django_jobs.drivers.environments import record_database_name  # It needs the models.

    has_broker = any(each.driver not in ("database", "sync") for each in get_settings().connections.values())
    if has_broker and using == get_settings().database and not is_test_run():
        with suppress(JobsError):  # This app's tables may not exist yet. Workers record the name too.
            record_database_name()
