import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from enum import IntEnum
from io import TextIOWrapper
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from django_jobs import parsing
from django_jobs.conf import get_settings
from django_jobs.db.access import translate_errors
from django_jobs.exceptions import InvalidSetting, JobsError, StoreUnavailable
from django_jobs.management.terminal import progress_line
from django_jobs.operations.tables import Progress


class ExitCode(IntEnum):
    ERROR = 1
    USAGE = 2
    FINDINGS = 3
    STORE_DOWN = 4
    UNFINISHED = 5


class JobsCommand(BaseCommand):
    """Reports this app's errors as a message, with no traceback."""

    def run_from_argv(self, argv: list[str]) -> None:
        if isinstance(sys.stdout, TextIOWrapper):  # Names and errors may have any character, and a pipe may not.
            sys.stdout.reconfigure(errors="backslashreplace")
        super().run_from_argv(argv)

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            with translate_errors():
                return super().execute(*args, **options)
        except JobsError as error:
            raise CommandError(str(error)) from error


class OperatorCommand(JobsCommand):
    """A command that does one thing and ends."""

    def execute(self, *args: Any, **options: Any) -> Any:
        self.verbosity = options.get("verbosity", 1)
        try:
            return super().execute(*args, **options)
        except CommandError as error:
            if isinstance(error.__cause__, StoreUnavailable):
                error.returncode = ExitCode.STORE_DOWN
            raise

    def say(self, line: str) -> None:
        if self.verbosity:
            self.stdout.write(line)

    def progress(self, label: str, total: Callable[[], int] | None = None) -> AbstractContextManager[Progress]:
        return progress_line(self.stderr if self.verbosity and self.stderr.isatty() else None, label, total)

    def confirm(self, question: str) -> None:
        try:
            answer = input(f"{question} This cannot be undone. [y/N] ")
        except EOFError:
            raise CommandError("Nothing was deleted, since no one answered. In a script, pass --no-input.") from None
        if answer.strip().lower() not in ("y", "yes"):
            raise CommandError("Nothing was deleted.")


def named_connection(options: Mapping[str, Any]) -> str | None:
    """The positional argument, which is easily taken for a queue's name."""
    name: str | None = options["connection"]
    if name == "":  # As from a shell variable that is not set.
        raise CommandError("The connection's name is empty. Name one, or leave it out.", returncode=ExitCode.USAGE)
    settings = get_settings()
    try:
        settings.connection(name)
    except InvalidSetting as error:
        raise InvalidSetting(f"{error} For a queue, write --queue {name}.") from None
    return name


def _exact_name(text: str) -> str:
    if "*" in text:  # A pattern would miss the queues that are empty now, or are made later.
        raise ValueError("full names (only queue_work and queue_status take patterns)")
    return parsing.queue_name(text)


def queue_names(value: object, parse: Callable[[str], str] = _exact_name) -> tuple[str, ...]:
    """From "high, low", or from a list of such texts."""
    text = ",".join(value) if isinstance(value, list | tuple) else str(value)
    names = text.replace(",", " ").split() or [""]
    return tuple(dict.fromkeys(map(parse, names)))
