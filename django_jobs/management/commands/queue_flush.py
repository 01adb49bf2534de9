from typing import Any

from django.core.management.base import CommandParser

from django_jobs.management import flags
from django_jobs.management.base import OperatorCommand
from django_jobs.management.terminal import counted
from django_jobs.operations.failed import last_failed_row_id
from django_jobs.operations.tables import delete_in_chunks


class Command(OperatorCommand):
    help = "Deletes all failed jobs, or all that match. Asks first."

    def add_arguments(self, parser: CommandParser) -> None:
        flags.add_selection_flags(parser)
        flags.add_no_input_flag(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        failed = flags.selection(options).rows.filter(id__lte=last_failed_row_id())
        if options["interactive"]:
            if not (count := failed.count()):
                self.say("No failed jobs to delete.")
                return
            self.confirm(f"Delete {counted(count, 'failed job')}?")
        with self.progress("Deleting", failed.count) as progress:
            deleted = delete_in_chunks(failed, progress)
        self.say(f"Deleted {counted(deleted, 'failed job')}.")
