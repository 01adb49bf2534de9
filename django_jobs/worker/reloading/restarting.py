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

# A worker passes these variables to its replacement: the request that it has obeyed, and the directory to run in.
_OBEYED = "DJANGO_JOBS_RESTART"
_DIRECTORY = "DJANGO_JOBS_DIRECTORY"

_PATH_VARIABLES = ("PWD", "PYTHONPATH", "VIRTUAL_ENV", "PATH")


class RestartWatch:
    def __init__(self, code_loaded_at: float, obeyed: int | None = None) -> None:
        self.latest = obeyed
        self._code_loaded_at = code_loaded_at

    def is_new(self, request: int) -> bool:
        if self.latest is None:
            is_new = bool(request) and self._is_newer_than_the_code()
        else:
            is_new = request not in (0, self.latest)
        self.latest = request
        return is_new

    def _is_newer_than_the_code(self) -> bool:
        """Return whether the request is newer than the loaded code. If a slow database leaves that unclear, say yes."""
        for _ in range(3):
            asked_at, age, answered_at = monotonic(), restart_age(), monotonic()
            if not asked_at <= self._code_loaded_at + age < answered_at:  # The answer is certain.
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
        self.environment = original_environ()
        command = [sys.executable, *sys.orig_argv[1:]]
        paths = {name: self.environment[name] for name in _PATH_VARIABLES if name in self.environment}
        named = [directory, *(word.rpartition("=")[2] for word in command[1:]), sys.executable]
        named += os.pathsep.join(paths.values()).split(os.pathsep)
        links = ReleaseLinks(Path.cwd(), named)
        self.warnings = links.warnings
        self.directory = directory or links.unresolve(os.getcwd())
        self.command = [links.unresolve(word) for word in command]
        self.environment |= {name: links.unresolve(value) for name, value in paths.items()}

    def restart(self) -> NoReturn:
        """Replace this process with a new run of the same command. Run the exit hooks first."""
        variables = {_OBEYED: str(self.watch.latest), _DIRECTORY: self.directory, "PWD": self.directory}
        try:
            os.chdir(self.directory)
            os.execve(self.command[0], self.command, self.environment | variables)
        except OSError as error:
            raise JobsError(f"Cannot restart as {self.command[0]} in {self.directory}: {error.strerror}.") from None


def original_environ() -> dict[str, str]:
    """Return the variables that the process started with, without those from an old .env file. Linux keeps them."""
    with suppress(OSError):
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")[:-1]
        if entries and all(entry.find("=") > 0 for entry in entries):  # setproctitle overwrites it.
            return dict(entry.split("=", 1) for entry in entries)
    return dict(os.environ)
