import pdb
import traceback
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from django_jobs.core.envelope import printable
from django_jobs.exceptions import Release, Skip, Suspended
from django_jobs.execution.errors import drop_own_frames, type_name
from django_jobs.management.base import ExitCode, OperatorCommand
from django_jobs.management.replaying.running import Replayed, replay
from django_jobs.operations.exports import Export, export_job, read_export
from django_jobs.testing.dispatches import shown

_ENDED = ("failed", "succeeded", "skipped", "cancelled")


class Command(OperatorCommand):
    help = "Runs a job once in this process, with no timeout. Its dispatches are printed, and the stored job stays."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("id", nargs="?", metavar="ID", help="The id of a failed or waiting job.")
        parser.add_argument("--file", type=Path, metavar="F", help="Run the job in this file from queue_export.")
        parser.add_argument("--pdb", action="store_true", help="Open the debugger where the job raises an error.")
        parser.add_argument("--rollback", action="store_true", help="Undo the job's writes to every database.")
        parser.add_argument(
            "--trust", action="store_true", help="Accept code that the file refers to under another SECRET_KEY."
        )

    def handle(self, *args: Any, **options: Any) -> None:
        export = self._export(options)
        self.say(printable(f"Running {export.stored['job']} {export.stored['id']}."))
        if options["id"] and export.state not in _ENDED:
            self.say(f"The stored job has not ended ({export.state}), so a worker runs it too.")
        with replay(export, rollback=options["rollback"]) as replayed:
            if (error := replayed.error) and not isinstance(error, Release | Skip | Suspended):
                drop_own_frames(error)
                self.stderr.write("".join(traceback.format_exception(error)), str)
                if options["pdb"] and error.__traceback__:
                    pdb.post_mortem(error.__traceback__)
        if replayed.dispatches:
            self.say("\n  ".join(["It dispatched these, and none was sent:", *map(printable, replayed.dispatches)]))
        if options["rollback"]:
            self.say("Its database writes were rolled back.")
        self._report(replayed)

    def _export(self, options: dict[str, Any]) -> Export:
        job_id, file = options["id"], options["file"]
        if (job_id is None) == (file is None):
            raise CommandError("Give either a job id or --file.", returncode=ExitCode.USAGE)
        if job_id and Path(job_id).suffix:
            raise CommandError(f"To run a file, write --file {job_id}.", returncode=ExitCode.USAGE)
        export = read_export(file) if file else export_job(job_id)
        return export.trusted() if options["trust"] else export

    def _report(self, replayed: Replayed) -> None:
        match replayed.error:
            case None:
                self.say(f"The job returned {printable(shown(replayed.result))}.")
            case Skip() as skip:
                self.say(printable(f"The job skipped itself. {skip}".strip()))
            case Release():
                raise CommandError("The job did not finish: it released itself.", returncode=ExitCode.UNFINISHED)
            case Suspended() as reason:
                raise CommandError(f"The job did not finish: {reason}.", returncode=ExitCode.UNFINISHED)
            case error:
                raise CommandError(f"The job raised {type_name(error)}.", returncode=ExitCode.FINDINGS)
