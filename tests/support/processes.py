import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.servers import wait_until

ROOT = Path(__file__).parents[2]


class Process:
    """A Python process in a session of its own, with its output in files."""

    def __init__(self, arguments, environment, stem, *, stdin="", prefix=(), cwd=ROOT):
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        stem.with_suffix(".in").write_text(stdin)
        with stem.with_suffix(".in").open() as source, self._out.open("w") as out, self._err.open("w") as err:
            self.popen = subprocess.Popen(
                [*prefix, sys.executable, *map(str, arguments)],
                cwd=cwd,
                env=environment,
                stdin=source,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    @property
    def is_running(self):
        return self.popen.poll() is None

    def descendants(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).children(recursive=True) if self.is_running else []
        return []

    def signal(self, number, *, everyone=False):
        others = self.descendants() if everyone else []
        self.popen.send_signal(number)
        for other in others:
            with suppress(psutil.NoSuchProcess):
                other.send_signal(number)

    def has_stopped(self):
        """SIGSTOP reaches each thread only when that next runs."""
        with suppress(psutil.NoSuchProcess):
            processes = [psutil.Process(self.pid), *self.descendants()]
            if psutil.LINUX:  # Where each thread has a status of its own.
                processes = [psutil.Process(thread.id) for process in processes for thread in process.threads()]
            return all(each.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE) for each in processes)
        return False

    def wait(self, timeout=60):
        return self.popen.wait(timeout)

    def wait_for_output(self, text, timeout=30):
        wait_until(lambda: text in self.stdout + self.stderr, timeout=timeout, message=f"the output {text!r}")

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.signal(signal.SIGKILL, everyone=True)
        self.wait()


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def python_path(*more):
    return os.pathsep.join(map(str, (ROOT, *more)))


def run_as_a_user(*command, cwd, status=0):
    """Run a command without the test suite's settings, and return its output."""
    hidden = ("DJANGO_SETTINGS_MODULE", "PYTHONPATH")
    environment = {name: value for name, value in os.environ.items() if name not in hidden and name[:4] != "GIT_"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr
