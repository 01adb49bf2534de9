"""Makes `coverage run manage.py queue_work` measure the executors too."""

import atexit
import sys
from importlib import import_module
from typing import Any

# The options that `coverage run` may have taken from its command line, and that the config file therefore lacks.
_OPTIONS = ("branch", "concurrency", "context", "data_file", "include", "omit", "source")


def coverage_options() -> dict[str, Any] | None:
    """Return the options of the coverage.py run that is measuring this process, if there is one."""
    if current := _current_coverage():
        options = {name: current.get_option(f"run:{name}") for name in _OPTIONS}
        return options | {"config_file": current.config.config_file or False}
    return None


def start_coverage(options: dict[str, Any]) -> None:
    """Measure this process until it exits, into a data file of its own."""
    if inherited := _current_coverage():
        inherited.stop()
    coverage = import_module("coverage").Coverage(data_suffix=True, **options)
    coverage.start()
    atexit.register(coverage.save)
    atexit.register(coverage.stop)


def _current_coverage() -> Any:
    coverage_class = getattr(sys.modules.get("coverage"), "Coverage", None)
    return coverage_class and coverage_class.current()
