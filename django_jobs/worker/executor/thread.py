"""A thread that runs the batches that the supervisor hands it, one job after another."""

import os
import socket
import sys
from time import monotonic
from typing import Any

from django_jobs.execution.history import History
from django_jobs.execution.runner import Runner
from django_jobs.lifecycle.outcome import Ending
from django_jobs.worker.config import WorkerConfig
from django_jobs.worker.executor.cleanup import REVIEW_EVERY
from django_jobs.worker.executor.environment import ERROR_HANDLING_SECONDS, WorkerEnvironment
from django_jobs.worker.executor.process_state import ProcessState
from django_jobs.worker.exiting import flush
from django_jobs.worker.ipc.channel import Channel
from django_jobs.worker.ipc.protocol import Assignment, Idle, Report
from django_jobs.worker.ipc.status_table import NO_DEADLINE, START_BY, TO_BE_RECORDED, UNSTARTED
from django_jobs.worker.memory import resident_mib


class WorkerThread:
    """Create it in the thread that will run it."""

    def __init__(
        self, config: WorkerConfig, process: ProcessState, sock: socket.socket, header: Any, cells: Any
    ) -> None:
        self.config = config
        self.channel = Channel(sock, blocking=True)
        self.environment = WorkerEnvironment(header, cells, process, is_alone=config.threads == 1)
        self.runner = Runner(config.connection, self.environment, config.job_options)

    def serve(self) -> None:
        process = self.environment.process
        self.channel.send(Idle())
        while assignment := self._next_assignment():
            self.environment.batch, queues, bodies, history = assignment
            self.environment.bodies, self.environment.started_ahead = bodies, None
            with process.running_batch():
                self._run_batch(queues, bodies, history)
            flush(sys.stdout)  # Not stderr, whose lock a stalled log handler may hold.
            is_large = self.config.memory is not None and resident_mib(os.getpid()) > self.config.memory
            self.channel.send(Idle(is_large or process.is_spoiled, self.environment.is_tainted))
        self.environment.cleanup.close()

    def _next_assignment(self) -> Assignment | None:
        patience: float | None = REVIEW_EVERY
        while not self.channel.is_closed:
            try:
                if messages := self.channel.receive_within(patience):
                    return messages[0]  # type: ignore[no-any-return]
            except TimeoutError:
                patience = self.environment.cleanup.review()
        return None

    def _run_batch(self, queues: list[str], bodies: list[str], history: History | None) -> None:
        environment, run = self.environment, self.runner.run
        header, cells, before_job = environment.header, environment.cells, environment.cleanup.before_job
        for position, body in enumerate(bodies):
            # Mark the job before reading the clock. After START_BY, the supervisor takes back every unmarked job.
            cells[position] = NO_DEADLINE
            began = monotonic()
            if position and (began > header[START_BY] or environment.is_tainted or environment.process.is_spoiled):
                cells[position] = UNSTARTED
                return
            environment.position = position
            before_job(began)
            outcome = run(queues[position], body, history)
            seconds = monotonic() - began + 1e-9
            # A success without a result needs no message: the supervisor reads it from the status table.
            if outcome.ending is Ending.SUCCEEDED and not (outcome.end and outcome.end.text):
                cells[position] = seconds + TO_BE_RECORDED if outcome.end else seconds
            else:
                cells[position] = -(monotonic() + ERROR_HANDLING_SECONDS)
                environment.clean_up()
                self.channel.send(Report(position, outcome, seconds))
