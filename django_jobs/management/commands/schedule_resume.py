from typing import Any

from django.core.management.base import CommandParser

from django_jobs.features.schedules.controls import resume_schedule
from django_jobs.management.base import OperatorCommand


class Command(OperatorCommand):
    help = "Lets a paused schedule run again, from its next slot on."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", help="The schedule's name, as schedule_list shows it.")

    def handle(self, *args: Any, name: str, **options: Any) -> None:
        self.say(f"{name!r} {'is resumed' if resume_schedule(name) else 'was not paused'}.")
