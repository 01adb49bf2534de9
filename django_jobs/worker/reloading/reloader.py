"""queue_listen: runs queue_work as a child, and replaces it when the code changes."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import cache_from_source
from time import monotonic, sleep

from django_jobs.worker.reloading.restarting import original_environ
from django_jobs.worker.reloading.sources import snapshot, source_roots
from django_jobs.worker.reporting.output import Output
from django_jobs.worker.stopping import RELOADER_VARIABLE

_TICK = 0.05
_SCAN_EVERY = 0.3
_LONGEST_PAUSE = 5  # A large tree is scanned less often.


class Reloader:
    def __init__(self, output: Output) -> None:
        arguments = sys.orig_argv[1:]
        arguments[arguments.index("queue_listen")] = "queue_work"
        self._command = [sys.executable, *arguments]
        self._output = output
        self._roots = source_roots()
        self._files = snapshot(self._roots)
        self._scan_at = 0.0
        self._signals: list[int] = []
        self._is_stopping = False

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        while not self._is_stopping:
            # The worker has its own session, so it gets each Ctrl-C only once, from this process.
            environment = original_environ() | {RELOADER_VARIABLE: str(os.getpid())}
            with subprocess.Popen(self._command, env=environment, start_new_session=True) as worker:
                changed = self._watch(worker)
            if not (changed or self._is_stopping):
                if worker.returncode == 0:
                    return  # A flag such as --once has ended it.
                self._output.say("waiting", "The worker has failed. It starts again when a file changes.")
                while not (self._is_stopping or (changed := self._changes())):
                    sleep(_TICK)
            self._scan_at = 0
            _delete_bytecode(changed | self._changes())

    def _on_signal(self, number: int, frame: object) -> None:
        self._is_stopping = True
        self._signals.append(number)

    def _watch(self, worker: subprocess.Popen[bytes]) -> set[str]:
        """Wait for the worker to exit. Return the changed files, if they caused that."""
        changed: set[str] = set()
        while worker.poll() is None:
            if self._signals:
                worker.send_signal(self._signals.pop(0))
            elif not (changed or self._is_stopping) and (changed := self._changes()):
                self._output.say("reloading", f"{min(changed)!r} has changed. Reloading.")
                worker.terminate()
            sleep(_TICK)
        return changed

    def _changes(self) -> set[str]:
        began = monotonic()
        if began < self._scan_at:
            return set()
        before, self._files = self._files, snapshot(self._roots)
        self._scan_at = monotonic() + min(max(_SCAN_EVERY, 10 * (monotonic() - began)), _LONGEST_PAUSE)
        return {path for path, _ in before.items() ^ self._files.items()}


def _delete_bytecode(paths: set[str]) -> None:
    """Python would reuse old bytecode after an edit that kept the file's size and was made in the same second."""
    for path in paths:
        with suppress(OSError):
            os.unlink(cache_from_source(path))
