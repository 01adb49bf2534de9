from typing import Any

from django.core.checks import Tags

from django_jobs.management.work_flags import WorkCommand, worker_config
from django_jobs.worker.launching.project import pending_executor


class Command(WorkCommand):
    help = "Runs queued jobs."
    # The other checks are about serving pages or making migrations, and import much that a worker never uses.
    requires_system_checks = ["django_jobs", Tags.models]

    def run_from_argv(self, argv: list[str]) -> None:
        if pending_executor:
            pending_executor.pop()()  # This process is an executor, which has run manage.py to load the project.
        else:
            super().run_from_argv(argv)

    def get_check_kwargs(self, options: dict[str, Any]) -> dict[Any, Any]:
        # Checks that ask a database would end a worker that starts during an outage.
        return {**super().get_check_kwargs(options), "databases": []}

    def handle(self, *args: Any, **options: Any) -> None:
        from django_jobs.operations.working import run_worker  # Executors do not need the supervisor's code.

        run_worker(worker_config(options), self.chosen_output(options), owns_process=self.owns_process)
