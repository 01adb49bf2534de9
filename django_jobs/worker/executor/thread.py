"""A worker thread, which runs the jobs that the supervisor assigns to it, one after another."""

import os
import socket
import sys
from functools import partial
from time import monotonic
from typing import Any

from django_jobs.core import envelope
from django_jobs.core.attempt import worker_name
from django_jobs.db.access import transact
from django_jobs.execution.history import History
from django_jobs.execution.runner import Runner
from django_jobs.lifecycle.keeping import Place, finish_and_keep
from django_jobs.lifecycle.outcome import SUCCESS, End, Ending
from django_jobs.worker.config import WorkerConfig
from django_jobs.worker.executor.cleanup import REVIEW_EVERY
from django_jobs.worker.executor.environment import ERROR_HANDLING_SECONDS, WorkerEnvironment
from django_jobs.worker.executor.process_state import ProcessState
from django_jobs.worker.exiting import flush
from django_jobs.worker.ipc.channel import Channel
from django_jobs.worker.ipc.protocol import Assignment, Finishing, Idle, Report
from django_jobs.worker.ipc.status_table import (
    LARGEST_ASSIGNMENT,
    MAY_KEEP,
    NO_DEADLINE,
    START_BY,
    TO_BE_RECORDED,
    UNSTARTED,
)
from django_jobs.worker.memory import resident_mib


class WorkerThread:
    """Create this object in the thread that will call serve()."""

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
            self.environment.assignment, queues, bodies, history = assignment
            self.environment.bodies, self.environment.started_ahead = bodies, None
            with process.running_jobs():
                self._run_assignment(queues, bodies, history)
            flush(sys.stdout)  # stderr is skipped, because a stalled log handler may hold its lock.
            is_large = self.config.memory is not None and resident_mib(os.getpid()) > self.config.memory
            self.channel.send(Idle(is_large or process.must_be_replaced, self.environment.had_interruption))
        self.environment.cleanup.close()

    def _next_assignment(self) -> Assignment | None:
        timeout: float | None = REVIEW_EVERY
        while not self.channel.is_closed:
            began = monotonic()
            if messages := self.channel.receive_within(timeout):
                return messages[0]  # type: ignore[no-any-return]
            if timeout and monotonic() >= began + timeout:  # Otherwise, a part of a long message has arrived.
                timeout = self.environment.cleanup.review()
        return None

    def _run_assignment(self, queues: list[str], bodies: list[str], history: History | None) -> None:
        environment, run = self.environment, self.runner.run
        header, cells, before_job = environment.header, environment.cells, environment.cleanup.before_job
        assigned = len(bodies)
        for position, body in enumerate(bodies):  # A kept job is appended during the loop.
            # Mark the job before reading the clock. After START_BY, the supervisor takes back every unmarked job.
            cells[position] = NO_DEADLINE
            began = monotonic()
            is_late = began > header[START_BY] or environment.had_interruption or environment.process.must_be_replaced
            if is_late and 0 < position < assigned:
                cells[position] = UNSTARTED
                return
            environment.position = position
            before_job(began)
            outcome = run(queues[position], body, history)
            seconds = monotonic() - began + 1e-9
            # A success without a result needs no message: the supervisor reads it from the status table.
            if outcome == SUCCESS:
                cells[position] = seconds
                continue
            success = outcome.end if outcome.ending is Ending.SUCCEEDED else None
            keeps = success and self._may_keep(position)
            if success and not (keeps or success.text):
                cells[position] = seconds + TO_BE_RECORDED
                continue
            cells[position] = -(monotonic() + ERROR_HANDLING_SECONDS)
            report = Report(position, outcome, seconds)
            if success and keeps:
                self.channel.send(Finishing(report))
                report = self._finish(report, success, queues[position], body)
            else:
                environment.clean_up()
            if report.kept:
                queues.append(queues[position])
                bodies.append(report.kept)
                cells[position + 1] = NO_DEADLINE
            self.channel.send(report)

    def _may_keep(self, position: int) -> bool:
        environment = self.environment
        if not environment.header[MAY_KEEP] or position + 1 >= LARGEST_ASSIGNMENT or environment.had_interruption:
            return False
        return monotonic() < environment.header[START_BY] and not environment.process.must_be_replaced

    def _finish(self, report: Report, end: End, queue: str, body: str) -> Report:
        """Finish the job here, which is much faster than going through the supervisor and the queue."""
        place = Place(self.config.connection, queue, envelope.loads(body).get("priority", 0))
        lender_id, _ = envelope.identify(self.environment.bodies[0])  # Only a job that is assigned alone may keep.
        try:
            kept = transact(partial(finish_and_keep, end, place, worker_name(os.getpid()), lender_id))
        except Exception:
            self.environment.clean_up()
            return report  # The supervisor's completer tries again, and logs the error if it lasts.
        if kept:
            self.environment.started_ahead = {kept.id: kept.veto}
        return report._replace(outcome=SUCCESS, kept=kept and kept.body)
