from typing import Any

from django.core.management.base import CommandParser

from django_jobs.features.schedules.controls import pause_schedule
from django_jobs.management.base import OperatorCommand


class Command(OperatorCommand):
    help = "Makes workers skip a schedule's slots until it is resumed. A run that was dispatched already still runs."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", help="The schedule's name, as schedule_list shows it.")

    def handle(self, *args: Any, name: str, **options: Any) -> None:
        self.say(f"{name!r} {'is now paused' if pause_schedule(name) else 'was already paused'}.")
