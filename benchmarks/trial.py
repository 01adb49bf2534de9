"""One measurement of one contender: an empty store, a Django project on it, and its processes."""

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import contenders
from benchmarks.tally import Tally
from tests.support.servers import kill_tree, process_tree

ROOT = Path(__file__).resolve().parent.parent
SECONDS = 1  # How long a measurement should last.
TIMEOUT = 30  # Seconds without progress after which a contender has failed.


class TrialFailed(Exception):
    pass


class Trial(contextlib.ExitStack):
    def __init__(self, name, work, store, stores, scale):
        super().__init__()
        self.name = name
        self.work = work
        self.store = store
        self.stores = stores
        self.scale = scale
        self.adapter = contenders.load(name)
        self.workers = []

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="jobs-bench-")))
            # Off the disk, where it would share in the store's fsyncs.
            self.tally_path = Path(stack.enter_context(tempfile.NamedTemporaryFile(dir="/dev/shm")).name)
            self.log = stack.enter_context((self.directory / "stderr.log").open("ab"))
            self.expect(1)
            self.addresses = stack.enter_context(getattr(self.stores, self.store)(self))
            stack.callback(self.stop_workers)
            self.push(stack.pop_all())
        return self

    def scaled(self, count, least=20):
        return max(least, round(count * self.scale))

    def job_count(self, work=None):
        """As many jobs as this contender gets through in the length of a measurement."""
        rates = self.adapter.RATES[self.store]
        return self.scaled(rates.get(work or self.work, rates["drain"]) * SECONDS)

    def expect(self, jobs):
        """Make room to tally jobs numbered from 0. Call it before starting any process."""
        self.jobs = jobs
        self.tally = Tally.create(self.tally_path, jobs)

    def migrate(self, addresses):
        self.addresses = addresses
        self.call(contenders.install)

    def call(self, function, *arguments):
        """Call a function in a new process of the Django project, and return its result."""
        target = f"{function.__module__}.{function.__name__}"
        command = ["-m", "benchmarks.project.call", target, json.dumps(arguments)]
        with self._spawn(command, stdout=subprocess.PIPE) as process:
            try:
                output, _ = process.communicate(timeout=10 * TIMEOUT * max(1, self.scale))
            except subprocess.TimeoutExpired:
                raise self.failure(f"{target} did not finish") from None
            finally:
                process.kill()
        if process.returncode:
            raise self.failure(f"{target} exited with status {process.returncode}")
        return json.loads(output)

    def worker_commands(self):
        return getattr(self.adapter, "WORKERS_BY_WORK", {}).get(self.work, self.adapter.WORKERS)

    def start_workers(self, commands=None, output=subprocess.DEVNULL):
        for command in commands or self.worker_commands():
            self.workers.append(self._spawn(command.split(), stdout=output))

    def worker_pids(self):
        return [pid for worker in self.workers for pid in process_tree(worker.pid)]

    def wait_for_jobs(self, first=None, seconds=None):
        """Wait until all jobs have run, or the `first` ones, or until `seconds` after one has. None may run twice."""
        progress, deadline, end = None, None, math.inf
        while (missing := self.tally.first_missing(self.jobs)) < (first or self.jobs) and time.monotonic() < end:
            if missing != progress:
                progress, deadline = missing, time.monotonic() + TIMEOUT * max(1, self.scale)
            if seconds and any(self.tally.runs):
                end = min(end, time.monotonic() + seconds)
            if time.monotonic() > deadline:
                raise self.failure(f"job {missing:,} of {self.jobs:,} never ran")
            for worker in self.workers:
                if worker.poll() is not None:
                    raise self.failure(f"a worker exited with status {worker.returncode}")
            time.sleep(0.05)
        if not first and (repeated := len(bytes(self.tally.runs).translate(None, b"\0\1"))):
            raise self.failure(f"{repeated:,} jobs ran more than once")

    def facts(self, addresses):
        """What the contender's settings are made from."""
        names = {"contender": self.name, "store": self.store, "work": self.work, "tally": str(self.tally_path)}
        return names | addresses

    def _spawn(self, arguments, stdout):
        environment = os.environ | getattr(self.adapter, "ENVIRONMENT", {})
        environment |= {
            "BENCH_TRIAL": json.dumps(self.facts(self.addresses)),
            "DJANGO_SETTINGS_MODULE": "benchmarks.project.settings",
            "PYTHONPATH": str(ROOT),
        }
        # Compiling on every start would count towards a contender's memory.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return subprocess.Popen(
            [sys.executable, *arguments],
            cwd=ROOT / "benchmarks" / "project",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=self.log,
        )

    def stop_workers(self):
        # Some peers take seconds to stop, and nothing of their store is kept, so by default they are killed.
        grace = getattr(self.adapter, "STOP_TIMEOUT", 0)
        for worker in self.workers if grace else ():
            worker.send_signal(signal.SIGTERM)
        while self.workers:
            worker = self.workers.pop()
            if grace:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    worker.wait(grace)
            if worker.poll() is None:
                if grace:
                    print(f"{self.name} was still running {grace} s after SIGTERM.", file=sys.stderr)
                kill_tree(worker.pid)
                worker.wait()

    def failure(self, reason):
        last_lines = Path(self.log.name).read_text(errors="replace").splitlines()[-15:]
        return TrialFailed("\n".join([reason, *last_lines]))
