from typing import Any

from django.core.management.base import CommandError, CommandParser

from django_jobs.management import flags
from django_jobs.management.base import ExitCode, OperatorCommand
from django_jobs.management.terminal import counted
from django_jobs.operations.failed import Selection, count_on_removed_connections, retry


class Command(OperatorCommand):
    help = "Queues failed jobs again, with fresh tries."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs="*", metavar="ID", help="Job ids from queue_failed, or the word all.")
        flags.add_selection_flags(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        ids = flags.job_ids(args)
        chosen = flags.selection(options, () if ids == ("all",) else ids)
        if not ids and chosen == Selection():
            raise CommandError("Say which jobs: their ids, all, --queue, --name or --batch.", returncode=ExitCode.USAGE)
        if "all" in chosen.ids:
            raise CommandError("Give either ids or the word all.", returncode=ExitCode.USAGE)
        problems = [f"No failed job has the id {job_id!r} among those chosen." for job_id in chosen.missing_ids()]
        with self.progress("Retrying", chosen.rows.count) as progress:
            retried = retry(chosen.rows, progress)
        self.say(f"Requeued {counted(retried.requeued, 'job')}.")
        problems += [
            f"Left {counted(count, 'failed job')} of the connection {name!r}. Add it back to JOBS['CONNECTIONS']."
            for name, count in count_on_removed_connections(chosen.rows).items()
        ]
        problems += [f"Left {counted(count, 'failed job')}. {reason}" for reason, count in retried.refused.items()]
        if problems:
            raise CommandError("\n".join(problems))
