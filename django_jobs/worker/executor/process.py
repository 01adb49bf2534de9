"""An executor: the process that runs job code. Only its supervisor can stop it."""

import gc
import logging
import os
import socket
import threading
from collections.abc import Sequence
from time import monotonic, sleep

from django.db import connections

from django_jobs import signals
from django_jobs.core.attempt import Attempt
from django_jobs.core.environment import Environment
from django_jobs.execution.logs import save_log
from django_jobs.worker.config import WorkerConfig
from django_jobs.worker.executor.forks import prepare_for_forks
from django_jobs.worker.executor.process_state import ProcessState
from django_jobs.worker.executor.stacks import is_debugger_in_use
from django_jobs.worker.executor.thread import WorkerThread
from django_jobs.worker.exiting import exit_without_waiting
from django_jobs.worker.groups import ignore_stop_signals, kill_group
from django_jobs.worker.ipc.channel import Channel
from django_jobs.worker.ipc.protocol import Reason
from django_jobs.worker.ipc.status_table import StatusTable

logger = logging.getLogger("django_jobs.worker")

_LOOK_FOR_DEBUGGER_EVERY = 0.5
_STUCK_AFTER = 0.1  # Seconds after its timeout.


def serve(
    config: WorkerConfig, status_table: StatusTable, process_index: int, sockets: Sequence[socket.socket]
) -> None:
    """Run jobs until the supervisor says to stop. The first socket carries interrupts, and each thread has another."""
    Environment.is_in_a_worker = True
    ignore_stop_signals()  # This is repeated, in case the project has set its own handlers.
    prepare_for_forks(sockets)
    control = Channel(sockets[0], blocking=True)
    threads: dict[int, WorkerThread] = {}
    threading.Thread(target=_deliver_interrupts, args=(control, threads), name="jobs-control", daemon=True).start()
    signals.executor_started.send_robust(None, threads=config.threads)
    gc.freeze()  # Otherwise each full garbage collection would scan the whole project.
    process = ProcessState()
    # Start no job until every thread exists. If one cannot start, the process dies and the job would be blamed.
    all_built = threading.Barrier(config.threads)

    def run_thread(thread_index: int) -> None:
        try:
            threads[thread_index] = WorkerThread(
                config, process, sockets[1 + thread_index], *status_table.thread(process_index, thread_index)
            )
            all_built.wait()
            threads[thread_index].serve()
        except BaseException:
            # The runner catches a job's errors, so this is the worker's own. The supervisor replaces the process.
            logger.exception("An executor has failed.")
            os._exit(1)

    others = [
        threading.Thread(target=run_thread, args=(thread_index,), name=f"jobs-thread-{thread_index}", daemon=True)
        for thread_index in range(1, config.threads)
    ]
    for other in others:
        other.start()
    run_thread(0)
    for other in others:
        other.join()
    signals.executor_stopping.send_robust(None)
    if any(thread.environment.had_interruption for thread in threads.values()):
        # Threads that an interrupted job started must not keep running during its next try.
        exit_without_waiting()


def _deliver_interrupts(control: Channel, threads: dict[int, WorkerThread]) -> None:
    while not control.is_closed:
        began = monotonic()
        orders = control.receive_within(_LOOK_FOR_DEBUGGER_EVERY)
        if is_debugger_in_use():
            for thread in list(threads.values()):
                thread.environment.postpone_deadline(monotonic() - began)
        for order in orders:
            environment = threads[order.thread_index].environment
            environment.interrupt(order)
            if order.reason is Reason.TIMEOUT and (attempt := environment.attempt) and attempt.log:
                threading.Thread(target=_save_log_if_stuck, args=(attempt,), name="jobs-log", daemon=True).start()
    # The supervisor has gone. Nothing renews the leases now, so another worker will soon run these jobs.
    kill_group(os.getpid())


def _save_log_if_stuck(attempt: Attempt) -> None:
    """A job that ignores its timeout is killed, and then cannot store its lines itself."""
    sleep(_STUCK_AFTER)
    if not attempt.has_ended:
        save_log(attempt)
        connections.close_all()
