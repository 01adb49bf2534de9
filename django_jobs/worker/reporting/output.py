"""What queue_work prints."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from django.core.management.base import OutputWrapper

from django_jobs.core.envelope import identify
from django_jobs.drivers.base import Message
from django_jobs.lifecycle.outcome import SUCCESS, Outcome
from django_jobs.worker.reporting.background import Background
from django_jobs.worker.reporting.json_logs import json_line

_MOST_WAITING_LINES = 100_000


class Output:
    """This base class prints nothing. Subclasses write on a thread, so a reader that stalls never blocks the caller."""

    def __init__(self) -> None:
        self.background = Background("jobs-output", _MOST_WAITING_LINES, self._report_dropped, gather=0.02)

    def _report_dropped(self, count: int) -> None:
        self.say("notice", f"{count} lines were dropped, because the reader of this output could not keep up.")

    def say(self, event: str, text: str, **details: object) -> None:
        """Print a line about the worker itself."""

    def succeeded(self, messages: Sequence[Message], seconds: Sequence[float]) -> None:
        pass

    def ended(self, message: Message, outcome: Outcome, seconds: float) -> None:
        pass


class _Printing(Output):
    def __init__(self, stream: OutputWrapper) -> None:
        super().__init__()
        self._stream = stream

    def _print(self, text: str) -> None:
        self.background.submit(partial(self._write, text), text.count("\n"))

    def _write(self, text: str) -> None:
        # A reader that has gone away, or a character that the encoding lacks, is not worth a traceback.
        with suppress(OSError, UnicodeError):
            self._stream.write(text)
            self._stream.flush()


class TextOutput(_Printing):
    def say(self, event: str, text: str, **details: object) -> None:
        self._print(f"{_local_time()} {text}\n")

    def succeeded(self, messages: Sequence[Message], seconds: Sequence[float]) -> None:
        line = f"{_local_time()} done      %s %s %.1f ms\n"
        self._print("".join([line % (*identify(m.body), s * 1000) for m, s in zip(messages, seconds, strict=True)]))

    def ended(self, message: Message, outcome: Outcome, seconds: float) -> None:
        notes = [outcome.detail] if outcome.detail else []
        if outcome.delay:
            notes.append(f"due in {outcome.delay:.1f} s")
        job_id, name = identify(message.body)
        note = f" ({', '.join(notes)})" if notes else ""
        self._print(f"{_local_time()} {outcome.ending:9} {job_id} {name} {seconds * 1000:.1f} ms{note}\n")


class JsonOutput(_Printing):
    def say(self, event: str, text: str, **details: object) -> None:
        self._print(json_line(event, message=text, **details))

    def succeeded(self, messages: Sequence[Message], seconds: Sequence[float]) -> None:
        self._print("".join([_job_line(m, SUCCESS, s) for m, s in zip(messages, seconds, strict=True)]))

    def ended(self, message: Message, outcome: Outcome, seconds: float) -> None:
        self._print(_job_line(message, outcome, seconds, detail=outcome.detail, delay=outcome.delay))


def _local_time() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S")


def _job_line(message: Message, outcome: Outcome, seconds: float, **more: object) -> str:
    job_id, name = identify(message.body)
    fields = {"id": job_id, "name": name, "queue": message.queue, "outcome": outcome.ending}
    return json_line("job", **fields, seconds=round(seconds, 6), **more)
