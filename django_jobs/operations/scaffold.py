"""Adds a job to an app's jobs module. It keeps every existing line."""

import ast
import keyword
import shutil
import symtable
import sys
import sysconfig
import tempfile
import tokenize
from io import BytesIO
from pathlib import Path

from django.apps import AppConfig, apps

from django_jobs import parsing
from django_jobs.exceptions import InvalidJob

_CLASS = "class {name}({base}):\n    {prefix}def handle(self) -> None:\n        raise NotImplementedError\n"
_FUNCTION = "@{base}\n{prefix}def {name}() -> None:\n    raise NotImplementedError\n"


def add_job(app_label: str, name: str, *, as_class: bool, is_async: bool) -> Path:
    if not name.isidentifier() or keyword.iskeyword(name) or name in ("Job", "job", "django_jobs"):
        raise InvalidJob(f"{name!r} cannot name a job. Use a Python name, such as SendInvoice or send_invoice.")
    app = _find_app(app_label)
    package = Path(app.path, "jobs")
    file = package / "__init__.py" if any(package.glob("*.py")) else package.with_suffix(".py")
    try:
        before = file.read_bytes() if file.exists() else b""
        encoding, _ = tokenize.detect_encoding(BytesIO(before).readline)
        source = before.decode(encoding)
        # The loaded module also knows what `import *` brought in.
        taken = {*_bound_names(source, file), *dir(sys.modules.get(f"{app.name}.jobs", ()))}
        if name in taken or (package / f"{name}.py").exists():
            raise InvalidJob(f"{file} already has a {name}. Choose another name.")
        template, base = (_CLASS, "Job") if as_class else (_FUNCTION, "job")
        base, statement = _import_of(base, source, taken)
        code = template.format(name=name, base=base, prefix="async " if is_async else "")
        _write(file, _extend(source, statement, code).encode(encoding))
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InvalidJob(f"{file} is unchanged, since it cannot be read or written: {error}") from None
    return file


def _find_app(label: str) -> AppConfig:
    known = {key: app for app in apps.get_app_configs() for key in (app.name, app.label)}
    app = known.get(label.rstrip("/"))
    if app is None:
        labels = [app.label for app in apps.get_app_configs()]
        raise InvalidJob(f"INSTALLED_APPS has no app {label!r}. {parsing.suggestion(label, labels)}")
    is_library = any(Path(app.path).is_relative_to(sysconfig.get_path(kind)) for kind in ("purelib", "platlib"))
    if is_library or app.name == "django_jobs":
        raise InvalidJob(f"{app.name} is an installed package, which an upgrade would replace. Name your own app.")
    return app


def _bound_names(source: str, file: Path) -> list[str]:
    return [symbol.get_name() for symbol in symtable.symtable(source, str(file), "exec").get_symbols()]


def _import_of(base: str, source: str, taken: set[str]) -> tuple[str, str]:
    """Return the module's name for `base`, and the import to add, if it needs one."""
    statements = ast.parse(source).body
    for node in statements:
        if isinstance(node, ast.ImportFrom) and node.module == "django_jobs":
            for alias in node.names:
                if alias.name == base:
                    return alias.asname or base, ""
    if base not in taken:
        return base, f"from django_jobs import {base}"
    # The name is taken, for example by a job board's own Job model.
    return f"django_jobs.{base}", "" if "import django_jobs" in map(ast.unparse, statements) else "import django_jobs"


def _extend(source: str, statement: str, code: str) -> str:
    newline = "\r\n" if "\r\n" in source else "\n"
    lines = [f"{line}\n" for line in source.removesuffix("\n").split("\n")] if source else []
    if statement:
        lines.insert(_end_of_imports(source, lines), statement + newline)
    blank = next(count for count, line in enumerate(reversed(lines)) if line.strip())
    return "".join(lines) + newline * max(0, 2 - blank) + code.replace("\n", newline)


def _end_of_imports(source: str, lines: list[str]) -> int:
    end = next((number for number, line in enumerate(lines) if not line.startswith("#")), len(lines))
    for node in ast.parse(source).body:
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if not (is_docstring or isinstance(node, ast.Import | ast.ImportFrom)):
            break
        end = node.end_lineno or end
    return end


def _write(file: Path, content: bytes) -> None:
    # Write a copy and rename it, so that a full disk cannot leave half of the module.
    file = file.resolve()
    file.open("ab").close()
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        draft = Path(folder, "draft")
        draft.write_bytes(content)
        shutil.copymode(file, draft)
        draft.replace(file)
