import json
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from django.core.management.base import CommandError, CommandParser

from django_jobs import parsing
from django_jobs.management import flags
from django_jobs.management.base import ExitCode, OperatorCommand, named_connection
from django_jobs.management.queue_flag import names_or_patterns
from django_jobs.management.terminal import table
from django_jobs.operations.status import ConnectionStatus, QueueStatus, Thresholds, read_status

_THRESHOLDS = {
    "max_ready": (parsing.whole_number, "N", "more jobs are ready"),
    "max_wait": (flags.duration, "S", "a job has been due for longer"),
    "max_failed": (parsing.whole_number, "N", "more jobs have failed"),
    "min_workers": (parsing.whole_number, "N", "fewer workers run"),
}
_COUNTS = ("ready", "delayed", "running", "held", "suspended", "gathered", "outbox", "failed")
_HEADING = ("QUEUE", "STATE", *map(str.upper, _COUNTS), "OLDEST WAIT", "WORKERS")


class Command(OperatorCommand):
    help = "Shows each queue's depth, oldest wait and workers. Exits 3 past a threshold, and 4 if a store is down."

    def add_arguments(self, parser: CommandParser) -> None:
        flags.add_queue_flags(parser, every=True)
        parser.add_argument("--json", action="store_true", help="Print one JSON object.")
        for name, (_, metavar, when) in _THRESHOLDS.items():
            parser.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=f"Exit 3 if on any queue {when}.")

    def handle(self, *args: Any, **options: Any) -> None:
        limits: dict[str, Any] = {name: flags.parsed(options, name, flag[0]) for name, flag in _THRESHOLDS.items()}
        statuses = read_status(named_connection(options), flags.parsed(options, "queue", names_or_patterns) or ())
        outages = [f"{status.name} is down. {status.error}" for status in statuses if not status.up]
        problems = outages + Thresholds(**limits).breaches(statuses)
        if options["json"]:
            self.stdout.write(json.dumps({"connections": list(map(asdict, statuses)), "problems": problems}))
        else:
            self.say(table([_HEADING, *(row for status in statuses for row in _rows(status))]))
        if problems:
            raise CommandError("\n".join(problems), returncode=ExitCode.STORE_DOWN if outages else ExitCode.FINDINGS)


def _state(queue: QueueStatus) -> str:
    if queue.paused:
        return "paused"
    return "active" if queue.workers else "unserved"


def _rows(status: ConnectionStatus) -> list[tuple[object, ...]]:
    if not (status.up or status.queues):
        return [(status.name, "down", *[None] * (len(_HEADING) - 2))]
    return [
        (
            f"{status.name}/{queue.name}",
            _state(queue) if status.up else "down",
            *(getattr(queue, count) for count in _COUNTS),
            None if queue.oldest_wait is None else timedelta(seconds=int(queue.oldest_wait)),
            queue.workers,
        )
        for queue in status.queues
    ]
