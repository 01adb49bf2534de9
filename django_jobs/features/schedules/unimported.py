"""Finds calls of schedule() in modules that are not imported at start-up, such as a tasks.py."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from django.apps import apps

_USUAL_PLACES = ("*.py", "jobs/*.py", "tasks/*.py", "schedules/*.py")
_TOP_LEVEL_CALL = re.compile(rb"^(\w+ = )?(django_jobs\.)?schedule\(", re.MULTILINE)


def modules_with_unseen_schedules() -> Iterator[str]:
    """Yield the names of the modules. This reads their source, because importing them could have side effects."""
    for app in apps.get_app_configs():
        if app.name.partition(".")[0] in ("django", "django_jobs"):
            continue
        for file in sorted(file for pattern in _USUAL_PLACES for file in Path(app.path).glob(pattern)):
            module = ".".join([app.name, *file.relative_to(app.path).with_suffix("").parts]).removesuffix(".__init__")
            if module not in sys.modules and _calls_schedule(file):
                yield module


def _calls_schedule(file: Path) -> bool:
    try:
        return bool(_TOP_LEVEL_CALL.search(file.read_bytes()))
    except OSError:  # For example, an editor's lock file, which is a broken link.
        return False
