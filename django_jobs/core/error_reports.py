"""Keeps job arguments out of the local variables in Django's error mails."""

import logging
from traceback import walk_stack
from typing import Any

from django.utils.log import AdminEmailHandler
from django.views.debug import ExceptionReporter


def handles_arguments(module: str) -> bool:
    """Return whether a frame of this module may have job arguments in its variables."""
    # Inline listeners and observers are called from contrib.events, and are not jobs.
    return module.startswith("django_jobs.") and not module.startswith("django_jobs.contrib.events.")


class _WithoutArguments(ExceptionReporter):
    def get_traceback_frames(self) -> list[Any]:
        frames = super().get_traceback_frames()
        # A job's traceback starts at the job's own code, so this package's frames are among the callers.
        callers = (caller for frame in frames if frame["tb"] for caller, _ in walk_stack(frame["tb"].tb_frame))
        modules = (each.f_globals.get("__name__", "") for each in callers if "__traceback_hide__" not in each.f_locals)
        if any(map(handles_arguments, modules)):
            return [frame | {"vars": []} for frame in frames]
        return frames


def protect_error_mails() -> None:
    """Give each handler that mails local variables a reporter that omits them when they may hold job arguments."""
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        for handler in getattr(logger, "handlers", ()):
            if isinstance(handler, AdminEmailHandler) and handler.include_html:
                reporter: Any = handler.reporter_class
                if not issubclass(reporter, _WithoutArguments):
                    mixed = type(reporter.__name__, (_WithoutArguments, reporter), {})
                    handler.reporter_class = mixed
