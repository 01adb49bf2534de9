"""Loads the project in an executor, in the same way as the supervisor loaded it."""

import os
import pickle
import runpy
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import django
from django.conf import ENVIRONMENT_VARIABLE, global_settings, settings

from django_jobs import drivers

# In an executor that is repeating the command line: the function that queue_work calls instead of starting a worker.
pending_executor: list[Callable[[], None]] = []


class CommandLine(NamedTuple):
    """A command such as `manage.py queue_work`. Running it again repeats any set-up that manage.py does."""

    program: str  # The path of a script, or the name of a module.
    is_module: bool
    arguments: list[str]

    @classmethod
    def of_this_process(cls) -> "CommandLine | None":
        """Return None unless this process was started as a script or module with the argument queue_work."""
        main = sys.modules["__main__"]
        if main.__spec__ and main.__spec__.name != "__main__":
            program, is_module = main.__spec__.name.removesuffix(".__main__"), True
        elif (script := Path(getattr(main, "__file__", ""))).is_file():
            # A deploy may point a link in this path at another release while the worker runs.
            program, is_module = str(script.parent.resolve() / script.name), False
        else:
            return None
        # manage.py may have removed options of its own from sys.argv, so prefer the original arguments.
        names = [os.path.basename(word) for word in sys.orig_argv]
        name = os.path.basename(program)
        arguments = sys.orig_argv[names.index(name, 1) + 1 :] if name in names[1:] else sys.argv[1:]
        return cls(program, is_module, arguments) if "queue_work" in arguments else None

    def run(self) -> None:
        sys.argv[:] = [self.program, *self.arguments]
        if self.is_module:
            runpy.run_module(self.program, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(self.program, run_name="__main__")


class Project(NamedTuple):
    """Either a command line to repeat or, under call_command(), the settings that the caller has in force."""

    command_line: CommandLine | None
    pickled_settings: dict[str, bytes]
    disconnected: list[str]  # The real brokers, if the caller is a test.

    @classmethod
    def of_this_process(cls, *, owns_process: bool) -> "Project":
        command_line = CommandLine.of_this_process() if owns_process else None
        return cls(command_line, {} if command_line else _pickle_settings(), drivers.disconnected_connections())

    def load(self, then: Callable[[], None]) -> None:
        """Set Django up, and call `then`."""
        if self.command_line:
            pending_executor.append(then)
            self.command_line.run()
        else:
            _apply_settings(self.pickled_settings)
            drivers.disconnected_by_caller.update(self.disconnected)
            django.setup()
            then()


def _pickle_settings() -> dict[str, bytes]:
    """Include what the settings module does not say, such as a test's database names and override_settings()."""
    pickled = {}
    with warnings.catch_warnings(action="ignore"):  # Reading a deprecated setting warns.
        for name in filter(str.isupper, dir(settings)):
            with suppress(Exception):  # If a value cannot be pickled, the executor uses the settings module's.
                if (value := getattr(settings, name)) is not getattr(global_settings, name, ...):
                    pickled[name] = pickle.dumps(value)
    return pickled


def _apply_settings(pickled: dict[str, bytes]) -> None:
    if not os.environ.get(ENVIRONMENT_VARIABLE):
        settings.configure()
    with warnings.catch_warnings(action="ignore"):
        for name, value in pickled.items():
            with suppress(Exception):  # The value may refer to a model, which cannot be imported yet.
                setattr(settings, name, pickle.loads(value))
