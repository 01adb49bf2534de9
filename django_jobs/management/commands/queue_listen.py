from typing import Any

from django.core.management.base import CommandError

from django_jobs.management.work_flags import WorkCommand, worker_config
from django_jobs.worker.reloading.reloader import Reloader


class Command(WorkCommand):
    help = "Runs queued jobs, and reloads when the code changes. For development."
    requires_system_checks = ()  # They import code that may be broken just now. The worker runs them.

    def handle(self, *args: Any, **options: Any) -> None:
        worker_config(options)  # No edit would cure a bad flag.
        if not self.owns_process:
            raise CommandError("queue_listen repeats its own command line, so run it as: manage.py queue_listen")
        Reloader(self.chosen_output(options)).run()
