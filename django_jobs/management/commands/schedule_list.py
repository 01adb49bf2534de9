import json
from dataclasses import asdict
from datetime import datetime
from typing import Any

from django.core.management.base import CommandParser

from django_jobs.features.schedules.overview import ScheduleSummary, list_schedules
from django_jobs.management.base import OperatorCommand
from django_jobs.management.terminal import table

_HEADING = ("SCHEDULE", "WHEN", "LAST RUN", "STATUS", "NEXT RUN")


class Command(OperatorCommand):
    help = "Shows each schedule in words, with its last and next run."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true", help="Print one JSON list.")

    def handle(self, *args: Any, **options: Any) -> None:
        found = list_schedules()
        if options["json"]:
            self.stdout.write(json.dumps(list(map(asdict, found)), default=datetime.isoformat))
        elif found:
            rows = [(s.name, s.words, _shown(s.last_run), s.last_status, _next(s)) for s in found]
            self.say(table([_HEADING, *rows]))
            for problem in filter(None, (each.problem for each in found)):
                self.say(problem)
        else:
            self.say("Nothing is scheduled. Call schedule(...) in an app's jobs.py.")


def _next(summary: ScheduleSummary) -> str | None:
    if summary.problem or summary.is_paused:
        return "cannot run" if summary.problem else "paused"
    return f"{_shown(summary.next_run)} (overdue)" if summary.is_overdue else _shown(summary.next_run)


def _shown(moment: datetime | None) -> str | None:
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}" if moment else None
