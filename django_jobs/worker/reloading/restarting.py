"""Tells when queue_restart is meant for this worker, and starts the same command again in the same process."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import NoReturn

from django_jobs.exceptions import JobsError
from django_jobs.worker.controls import restart_age
from django_jobs.worker.reloading.releases import ReleaseLinks

# What a worker hands to its successor.
_OBEYED = "DJANGO_JOBS_RESTART"
_DIRECTORY = "DJANGO_JOBS_DIRECTORY"

_PATH_VARIABLES = ("PWD", "PYTHONPATH", "VIRTUAL_ENV", "PATH")


class RestartWatch:
    def __init__(self, code_loaded_at: float, obeyed: int | None = None) -> None:
        self.latest = obeyed
        self._code_loaded_at = code_loaded_at

    def is_new(self, request: int) -> bool:
        if self.latest is None:
            is_new = bool(request) and self._came_after_the_code()
        else:
            is_new = request not in (0, self.latest)
        self.latest = request
        return is_new

    def _came_after_the_code(self) -> bool:
        """The first look may come long after the start, if the database was down. In doubt, restarting is safe."""
        for _ in range(3):
            asked_at, age, answered_at = monotonic(), restart_age(), monotonic()
            if not asked_at <= self._code_loaded_at + age < answered_at:  # Or else a slow answer has left it open.
                break
        return 0 <= age < answered_at - self._code_loaded_at


class Invocation:
    """How this process was started, with every path as it was before symlinks were resolved."""

    def __init__(self, code_loaded_at: float) -> None:
        obeyed, directory = os.environ.pop(_OBEYED, ""), os.environ.pop(_DIRECTORY, "")
        self.watch = RestartWatch(code_loaded_at, int(obeyed) if obeyed.isdecimal() else None)
        if obeyed and hasattr(os, "WNOHANG"):
            with suppress(ChildProcessError):
                os.waitpid(-1, os.WNOHANG)  # Reap multiprocessing's resource tracker, which exits at the exec.
        self.environment = first_environment()
        command = [sys.executable, *sys.orig_argv[1:]]
        paths = {name: self.environment[name] for name in _PATH_VARIABLES if name in self.environment}
        named = [directory, *(word.rpartition("=")[2] for word in command[1:]), sys.executable]
        named += os.pathsep.join(paths.values()).split(os.pathsep)
        links = ReleaseLinks(Path.cwd(), named)
        self.doubts = links.doubts
        self.directory = directory or links.unresolve(os.getcwd())
        self.command = [links.unresolve(word) for word in command]
        self.environment |= {name: links.unresolve(value) for name, value in paths.items()}

    def repeat(self) -> NoReturn:
        """Replace this process with a new run of the same command. Run the exit hooks first."""
        handed_over = {_OBEYED: str(self.watch.latest), _DIRECTORY: self.directory, "PWD": self.directory}
        try:
            os.chdir(self.directory)
            os.execve(self.command[0], self.command, self.environment | handed_over)
        except OSError as error:
            raise JobsError(f"Cannot restart as {self.command[0]} in {self.directory}: {error.strerror}.") from None


def first_environment() -> dict[str, str]:
    """Without what the old code has added, such as the values of an old .env file. Only Linux keeps it."""
    with suppress(OSError):
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")[:-1]
        if entries and all(entry.find("=") > 0 for entry in entries):  # setproctitle overwrites it.
            return dict(entry.split("=", 1) for entry in entries)
    return dict(os.environ)
