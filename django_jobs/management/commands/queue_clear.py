from typing import Any

from django.core.management.base import CommandParser

from django_jobs.management import flags
from django_jobs.management.base import OperatorCommand
from django_jobs.management.terminal import counted
from django_jobs.operations.queues import clear, count_waiting
from django_jobs.operations.workflows import count_cancelled, waiting_in


class Command(OperatorCommand):
    help = "Deletes a queue's waiting jobs, and cancels its sleeping workflows. Running jobs go on. Asks first."

    def add_arguments(self, parser: CommandParser) -> None:
        flags.add_queue_flags(parser)
        flags.add_no_input_flag(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        connection, queues = flags.chosen_queues(options)
        if options["interactive"]:
            places = ", ".join(f"{connection}/{queue}" for queue in queues)
            if not (waiting := sum(count_waiting(connection, queue) for queue in queues)):
                self.say(f"No jobs wait in {places}.")
                return
            count = waiting_in(connection, queues).count()
            question = f"Delete every waiting job ({max(0, waiting - count):,} now) in {places}?"
            if count:
                question = f"This cancels {counted(count, 'workflow')}, and runs the undos of their steps. {question}"
            self.confirm(question)
        for queue in queues:
            workflows = list(waiting_in(connection, [queue]).values_list("id", flat=True))
            with self.progress(f"Clearing {connection}/{queue}: deleted") as progress:
                deleted = clear(connection, queue, progress)
            self.say(f"Deleted {counted(deleted, 'job')} from {connection}/{queue}.")
            if cancelled := count_cancelled(workflows):
                self.say(f"Cancelled {counted(cancelled, 'workflow')}.")
