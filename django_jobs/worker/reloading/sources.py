"""Finds the project's own source files, including those that nothing has imported yet."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from django.apps import apps

Snapshot = dict[str, tuple[int, int]]

_SUFFIXES = (".py", ".mo", ".env")
_NOT_SOURCE = ("node_modules", "__pycache__", "site-packages")


def source_roots() -> list[Path]:
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    libraries = [Path(path).resolve() for path in installed]
    places = {Path(path).resolve() for path in (*sys.path, *(app.path for app in apps.get_app_configs()))}
    own = {place for place in places if not any(map(place.is_relative_to, libraries))}
    return sorted(place for place in own if own.isdisjoint(place.parents))


def snapshot(roots: list[Path]) -> Snapshot:
    seen: set[str] = set()
    return dict(entry for root in roots for entry in _scan(str(root), seen, is_templates=False))


def _scan(directory: str, seen: set[str], *, is_templates: bool) -> Iterator[tuple[str, tuple[int, int]]]:
    real = os.path.realpath(directory)
    if real in seen or os.path.exists(os.path.join(directory, "pyvenv.cfg")):
        return
    seen.add(real)
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            name = entry.name
            with suppress(OSError):  # Editors make and remove files as they save.
                if name.startswith(".") and name != ".env":
                    continue
                if entry.is_dir():
                    if name not in _NOT_SOURCE:
                        yield from _scan(entry.path, seen, is_templates=is_templates or name == "templates")
                elif is_templates or name.endswith(_SUFFIXES):
                    status = entry.stat()
                    yield entry.path, (status.st_mtime_ns, status.st_size)
