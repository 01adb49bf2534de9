"""Errors as text that any store accepts, and that pages can show without importing job code."""

import os
import sysconfig
import traceback
from pathlib import Path
from typing import Any, ClassVar

from django_jobs import exceptions
from django_jobs.core.envelope import UNSTORABLE, Envelope, ErrorRecord, timestamp

MESSAGE_LENGTH = 2000
TRACEBACK_LENGTH = 16_000
# These limit the size of the envelope of a job that has unlimited tries.
TRACEBACKS_KEPT = 20
ERRORS_KEPT = 500
_OLD_MESSAGE_LENGTH = 200
_FRAMES_KEPT = 1000

_OWN_CODE = f"{Path(__file__).parents[1]}{os.sep}"
_LIBRARIES = (_OWN_CODE, *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<")
_SAFE_TO_SHOW = (
    *(exceptions.JobTimeout, exceptions.JobInterrupted, exceptions.JobCrashed, exceptions.DeadlinePassed),
    *(exceptions.UnknownJob, exceptions.UnreadableEnvelope, exceptions.MissingModel, exceptions.NotMigrated),
    *(exceptions.TransactionLeftOpen, exceptions.TransactionBroken),
)


class _Frames(traceback.StackSummary):
    """Caches formatted frames. Python parses a line to underline it, which is slow when many jobs fail at once."""

    _texts: ClassVar[dict[object, str]] = {}

    def format_frame_summary(self, frame_summary: traceback.FrameSummary, **options: Any) -> str:
        place = (*frame_summary, frame_summary.end_lineno, frame_summary.colno, frame_summary.end_colno)
        if (text := self._texts.get(place)) is None:
            if len(self._texts) >= _FRAMES_KEPT:
                self._texts.clear()
            text = self._texts[place] = super().format_frame_summary(frame_summary, **options)
        return text


def storable(text: str) -> str:
    return UNSTORABLE.sub("\ufffd", text)


def type_name(error: BaseException) -> str:
    kind = type(error)
    is_familiar = kind.__module__ in ("builtins", "django_jobs.exceptions")
    return (kind.__qualname__ if is_familiar else f"{kind.__module__}.{kind.__qualname__}")[:255]


def leaves(error: BaseException) -> list[BaseException]:
    """Return the errors in an exception group, or else a list of the one error."""
    if not isinstance(error, BaseExceptionGroup):
        return [error]
    return [leaf for each in error.exceptions for leaf in leaves(each)]


def drop_own_frames(error: BaseException) -> None:
    """Begin the traceback at the job's code."""
    frame = error.__traceback__
    while frame and frame.tb_frame.f_code.co_filename.startswith(_OWN_CODE):
        frame = frame.tb_next
    error.with_traceback(frame)  # A frozen dataclass would refuse an assignment.


def without_message(error: BaseException) -> BaseException:
    """Return a copy of an encrypted job's error without its message, which might quote an argument."""
    if type(error) in _SAFE_TO_SHOW:
        return type(error)(*error.args).with_traceback(error.__traceback__)
    kind = type(error)
    stand_in = type(kind.__name__, (Exception,), {"__module__": kind.__module__, "__qualname__": kind.__qualname__})
    return stand_in("(withheld, since the job is encrypted)").with_traceback(error.__traceback__)  # type: ignore[no-any-return]


def describe(error: BaseException, attempt: int) -> ErrorRecord:
    drop_own_frames(error)
    report = traceback.TracebackException.from_exception(error)
    frames = report.stack = _Frames(report.stack)
    places = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)] or frames
    return ErrorRecord(
        attempt=attempt,
        at=timestamp(),
        type=storable(type_name(error)),
        message=storable(_shorten(str(report), MESSAGE_LENGTH)),
        location=storable(f"{places[-1].filename}:{places[-1].lineno}"[-255:]) if places else "",
        traceback=storable("".join(_shorten(part, MESSAGE_LENGTH * 2) for part in report.format())[-TRACEBACK_LENGTH:]),
    )


def remember(stored: Envelope, record: ErrorRecord) -> None:
    errors = stored.setdefault("errors", [])
    errors.append(record)
    if len(errors) > TRACEBACKS_KEPT + 1:
        old = errors[-TRACEBACKS_KEPT - 1]
        old["traceback"], old["message"] = "", _shorten(old["message"], _OLD_MESSAGE_LENGTH)
    if len(errors) > ERRORS_KEPT:
        del errors[1]


def _shorten(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length // 2]} [...] {text[-length // 2 :]}"
