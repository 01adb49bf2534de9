"""Finds calls of schedule() in modules that are not imported at start-up, such as a tasks.py."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

from django.apps import apps
from django.conf import settings

_USUAL_PLACES = ("*.py", "jobs/*.py", "tasks/*.py", "schedules/*.py")


def modules_with_unseen_schedules() -> Iterator[str]:
    """Yield the names of the modules. This reads their source, because importing them could have side effects."""
    for package, folder in _packages():
        if package.partition(".")[0] in ("django", "django_jobs"):
            continue
        for file in sorted(file for pattern in _USUAL_PLACES for file in Path(folder).glob(pattern)):
            module = ".".join([package, *file.relative_to(folder).with_suffix("").parts]).removesuffix(".__init__")
            if module not in sys.modules and _calls_schedule(file):
                yield module


def _packages() -> list[tuple[str, str]]:
    """Return the name and folder of each app, and of the project's own package, which holds its urls.py."""
    project = str(getattr(settings, "ROOT_URLCONF", "")).rpartition(".")[0]
    own = [(project, folder) for folder in getattr(sys.modules.get(project), "__path__", ())]
    return [*own, *((app.name, app.path) for app in apps.get_app_configs() if app.name != project)]


def _calls_schedule(file: Path) -> bool:
    try:
        source = file.read_bytes()
        if b"django_jobs" not in source or b"schedule" not in source:
            return False
        nodes = list(_run_at_import(ast.parse(source, file)))
    except (OSError, SyntaxError, ValueError):  # For example, an editor's lock file, which is a broken link.
        return False
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom) and node.module == "django_jobs")
    names = {alias.asname or "schedule" for node in imports for alias in node.names if alias.name in ("schedule", "*")}
    names.add("django_jobs.schedule")
    return any(isinstance(node, ast.Call) and ast.unparse(node.func) in names for node in nodes)


def _run_at_import(parent: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            yield node
            yield from _run_at_import(node)
