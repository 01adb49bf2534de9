"""The supervisor's output, logs, health file and signals. They run on other threads, since each can block."""

import logging
import sys
from collections.abc import Callable
from functools import partial

from django.db import connections
from django.dispatch import Signal

from django_jobs.worker.reporting.background import Background
from django_jobs.worker.reporting.health import HealthFile
from django_jobs.worker.reporting.log_handlers import BackgroundLogging
from django_jobs.worker.reporting.output import Output

logger = logging.getLogger("django_jobs.worker")


class Reporter:
    def __init__(self, output: Output, health_file: str | None) -> None:
        self.output = output
        self.health = HealthFile(health_file) if health_file is not None else None
        self.logging = BackgroundLogging()
        self.receivers = Background("jobs-receivers", capacity=sys.maxsize)
        self._writers = [output.background, *([self.health.background] if self.health else [])]

    @property
    def has_written_everything(self) -> bool:
        return self.logging.is_idle and all(writer.is_idle for writer in self._writers)

    def say(self, event: str, text: str, **details: object) -> None:
        logger.info("%s", text)
        self.output.say(event, text, **details)

    def send(self, signal: Signal, **arguments: object) -> None:
        if signal.has_listeners():
            self.call_later(partial(signal.send_robust, None, **arguments))

    def call_later(self, send: Callable[[], object]) -> None:
        self.receivers.submit(partial(self._call_receivers, send))

    def close(self) -> None:
        for background in (self.receivers, *self._writers):
            background.close()
        self.logging.close()

    def _call_receivers(self, send: Callable[[], object]) -> None:
        send()
        self.logging.attach_to_new_handlers()  # A receiver may have set up logging.
        connections.close_all()
