import json
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from textwrap import indent
from typing import Any

from django.core.management.base import CommandParser
from django.core.serializers.json import DjangoJSONEncoder
from django.utils import timezone

from django_jobs.core.envelope import printable
from django_jobs.features.workflows.timeline import steps_of
from django_jobs.management.base import OperatorCommand
from django_jobs.management.terminal import table
from django_jobs.operations.describing import describe
from django_jobs.operations.finding import find_job
from django_jobs.operations.masking import mask_urls

_FACTS = {
    "id": "Id",
    "name": "Name",
    "state": "State",
    "error": "Reason",
    "connection": "Connection",
    "queue": "Queue",
    "due_at": "Due",
    "started_at": "Started",
    "finished_at": "Ended",
    "worker": "Worker",
    "parent_id": "Dispatched by",
    "batch_id": "Batch or chain",
    "workflow_id": "Workflow",
    "progress": "Progress",
    "result": "Result",
}


class Command(OperatorCommand):
    help = "Shows any job: its state, why it waits, its masked arguments, its attempts, steps and log lines."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("id", metavar="ID", help="The job's id.")
        parser.add_argument("--json", action="store_true", help="Print one JSON object.")

    def handle(self, *args: Any, **options: Any) -> None:
        about = describe(find_job(options["id"]))
        steps = steps_of(about.id) if about.workflow_id == about.id else []
        job = _with_times(asdict(about)) | {
            "reasons": [reason.text for reason in about.reasons],
            "attempts": [_with_times(asdict(attempt)) for attempt in about.attempts],
            "log": [_with_times(line._asdict()) for line in about.log],
            "steps": [step._replace(error=mask_urls(step.error))._asdict() for step in steps],
        }
        self.stdout.write(json.dumps(job, cls=DjangoJSONEncoder) if options["json"] else "\n\n".join(_parts(job)))


def _with_times(values: dict[str, Any]) -> dict[str, Any]:
    times = {key: value for key, value in values.items() if key.rpartition("_")[2] == "at" and value is not None}
    return values | {key: datetime.fromtimestamp(min(value, 2**47) / 1000, UTC) for key, value in times.items()}


def _parts(job: dict[str, Any]) -> Iterator[str]:
    yield table([(label, _cell(job[key])) for key, label in _FACTS.items() if job[key]])
    if sentences := [*job["reasons"], *job["notes"]]:
        yield "\n".join(map(printable, sentences))
    for title in ("arguments", "options", "context"):
        yield from _section(title, [(name, text or "(cannot be shown)") for name, text in job[title].items()])
    attempt_columns = ("number", "outcome", "finished_at", "seconds", "worker", "error")
    yield from _section("attempts", [[each[key] for key in attempt_columns] for each in job["attempts"]])
    step_columns = ("name", "kind", "status", "started_at", "error")
    yield from _section("steps", [[each[key] for key in step_columns] for each in job["steps"]])
    yield from _section("log", [(e["at"], f"attempt {e['attempt']}", e["level"], e["message"]) for e in job["log"]])
    if tracebacks := [each["traceback"] for each in job["attempts"] if each["traceback"]]:
        yield from _section("last traceback", [[line] for line in tracebacks[-1].splitlines()])


def _section(title: str, rows: list[Any]) -> Iterator[str]:
    if rows:
        yield f"{title.capitalize()}\n{indent(table([list(map(_cell, row)) for row in rows]), '  ')}"


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return f"{timezone.localtime(value):%Y-%m-%d %H:%M:%S}"
    return f"{value:.3f} s" if isinstance(value, float) else value
