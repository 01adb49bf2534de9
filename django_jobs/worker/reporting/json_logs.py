"""For --json, formats as JSON what Python and Django would print as text. A project's handlers are unchanged."""

import io
import json
import logging
import sys
import warnings
from datetime import UTC, datetime

from django_jobs.core.logs import NO_JOB

_JOB_FIELDS = ("job_id", "job_name", "queue", "attempt")


def json_line(event: str, **fields: object) -> str:
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    return json.dumps({"time": now, "event": event, **fields}, default=str) + "\n"


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {name: getattr(record, name) for name in _JOB_FIELDS if getattr(record, name, NO_JOB) != NO_JOB}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        return json_line("log", level=record.levelname, logger=record.name, message=record.getMessage(), **fields)


def _format_warning(message: object, category: type[Warning], filename: str, lineno: int, line: object = None) -> str:
    text = f"{filename}:{lineno}: {category.__name__}: {message}"
    return json_line("log", level="WARNING", logger="py.warnings", message=text)


def log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.terminator = ""
    handler.setLevel(logging.WARNING)
    handler.setFormatter(_Formatter())
    logging.lastResort = handler
    warnings.formatwarning = _format_warning


class JsonErrors(io.StringIO):
    """A command's standard error, which gets the messages of the system checks and any fatal error."""

    def write(self, text: str) -> int:
        return sys.stderr.write(json_line("error", message=text.strip()))
