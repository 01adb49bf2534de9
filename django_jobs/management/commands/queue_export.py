from typing import Any

from django.core.management.base import CommandParser

from django_jobs.management.base import OperatorCommand
from django_jobs.operations.exports import WARNING, export_job


class Command(OperatorCommand):
    help = "Prints a failed or waiting job as JSON, for `queue_run --file`. The output holds secrets."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("id", metavar="ID", help="A job id, as queue_failed or the dashboard shows it.")
        parser.add_argument(
            "--decrypt", action="store_true", help="Decrypt an encrypted job, to run it with another SECRET_KEY."
        )

    def handle(self, *args: Any, **options: Any) -> None:
        export = export_job(options["id"])
        export = export.decrypted() if options["decrypt"] else export
        self.stdout.write(export.as_json())
        notes = [WARNING]
        if "sealed" in export.stored:
            notes.append("Its arguments are still encrypted. To run it with another SECRET_KEY, add --decrypt.")
        if not export.is_authentic:
            notes.append("The job has a signature that this project's SECRET_KEY did not make.")
        if self.verbosity:
            self.stderr.write("\n".join(notes), self.style.WARNING)
