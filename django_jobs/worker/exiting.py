"""The steps of an orderly exit, for processes that cannot simply return from their main function."""

import gc
import io
import logging
import os
import sys
import threading
from contextlib import suppress
from typing import NoReturn, TextIO

from django_jobs.private_apis import run_exit_hooks


def flush(*streams: TextIO) -> None:
    for stream in streams:
        with suppress(AttributeError, OSError, ValueError):  # The stream may be None, broken or closed.
            stream.flush()


def clean_up_with_deadline(seconds: float) -> None:
    """Clean up while a stream or a log handler is stuck, when flushing it would never return."""
    thread = threading.Thread(target=clean_up_for_exit, name="jobs-exit", daemon=True)
    thread.start()
    thread.join(seconds)


def clean_up_for_exit() -> None:
    run_exit_hooks()
    logging.shutdown()
    flush(sys.stdout, sys.stderr)


def exit_without_waiting() -> NoReturn:
    """Exit as Python does, but do not wait for other threads."""
    clean_up_for_exit()
    # Python would flush unclosed files as it destroys them. Inherited objects are frozen, so this list omits them.
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                each.flush()
    os._exit(0)
