import os
from contextlib import suppress
from pathlib import Path

from django_jobs.exceptions import InvalidSetting
from django_jobs.worker.outage import Outage
from django_jobs.worker.reporting.background import Background


class HealthFile:
    """The file's age shows that the supervisor's loop is running. Its text says whether the queue can be reached."""

    def __init__(self, path: str) -> None:
        self._path = Path(path).absolute()
        self._written_at = 0.0
        self._text = "waiting\n"
        self.background = Background("jobs-health", capacity=2)  # A disk can hang.
        self._outage = Outage("write the health file")
        try:
            if self._path.exists() and not self._path.is_file():
                raise OSError(0, "It is a directory or a device")
            self._write()
        except OSError as error:
            raise InvalidSetting(
                f"--health-file {path!r} cannot be written. {error.strerror}. "
                "Name a file in a directory that exists and that this user can write to."
            ) from None

    def _write(self) -> None:
        # Replace the file in one step, so that a probe never reads half of it.
        temporary = self._path.with_name(f".{self._path.name}.{os.getpid()}")
        temporary.write_text(self._text)
        temporary.replace(self._path)

    def refresh(self, now: float, is_ready: bool) -> None:
        text = "ready\n" if is_ready else "waiting\n"
        if (text != self._text or now > self._written_at + 0.9) and self.background.is_idle:
            self._text, self._written_at = text, now
            self.background.submit(self._rewrite)

    def remove(self) -> None:
        self.background.submit(self._unlink)

    def _rewrite(self) -> None:
        try:
            self._write()
        except OSError as error:
            self._outage.failed(error)
        else:
            self._outage.ended()

    def _unlink(self) -> None:
        with suppress(OSError):
            self._path.unlink()
