"""Runs management commands as jobs. Each command line is its own job, so a forged envelope cannot run another."""

import shlex
from functools import cache
from hashlib import sha256

from django.core.management import call_command, get_commands

from django_jobs import parsing
from django_jobs.core.definition import BoundJob
from django_jobs.core.functions import job
from django_jobs.core.registry import find
from django_jobs.exceptions import UnknownJob


def words_of(line: str) -> tuple[str, ...]:
    """Split a command line into words, and drop a leading manage.py. Quotes work, but other shell syntax does not."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise ValueError(f"the command line cannot be read: {error}.") from None
    for position, word in enumerate(words[:2]):
        if word.endswith(("manage.py", "django-admin")):
            del words[: position + 1]
            break
    if not words:
        raise ValueError("the command line is empty. Name a management command, such as 'clearsessions'.")
    return tuple(words)


def require_command(name: str) -> None:
    if name not in get_commands():
        raise ValueError(
            f"there is no management command {name!r}. A job is scheduled as my_job.job(...), and not by name. "
            f"{parsing.suggestion(name, get_commands())}"
        )


@cache
def command_job(words: tuple[str, ...]) -> BoundJob:
    def run() -> None:
        try:
            call_command(*words)
        except SystemExit as stop:
            if stop.code:
                raise

    # The name has only a hash of the command's arguments, to keep them out of logs.
    digest = f" #{sha256(shlex.join(words).encode(errors='replace')).hexdigest()[:8]}" if words[1:] else ""
    run.__qualname__ = name = f"manage.py {words[0]}{digest}"
    try:
        return BoundJob(find(name), {})  # Another schedule has the same command.
    except UnknownJob:
        return job(run, name=name).job()
