"""An executor: the process that runs job code. It takes orders from its supervisor alone."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Sequence

from django_jobs import signals
from django_jobs.execution.environment import Environment
from django_jobs.worker.config import WorkerConfig
from django_jobs.worker.executor.thread import WorkerThread
from django_jobs.worker.groups import kill_group, leave_group
from django_jobs.worker.ipc.channel import Channel
from django_jobs.worker.ipc.status_table import StatusTable

logger = logging.getLogger("django_jobs.worker")


def serve(
    config: WorkerConfig, status_table: StatusTable, process_index: int, sockets: Sequence[socket.socket]
) -> None:
    """The first socket is for orders, and the others are the worker threads'."""
    leave_group()
    Environment.is_in_a_worker = True
    _ignore_stop_signals(sockets)
    control = Channel(sockets[0], blocking=True)
    control.send(os.getpid())
    threads: dict[int, WorkerThread] = {}
    threading.Thread(target=_obey, args=(control, threads), name="jobs-control", daemon=True).start()
    signals.executor_started.send_robust(None)
    # No job starts in a process that may yet die for lack of threads, and be blamed for it.
    all_built = threading.Barrier(config.threads)

    def run_thread(thread_index: int) -> None:
        try:
            threads[thread_index] = WorkerThread(
                config, sockets[1 + thread_index], *status_table.thread(process_index, thread_index)
            )
            all_built.wait()
            threads[thread_index].serve()
        except BaseException:
            # Not the job's error, which the runner catches. Dying tells the supervisor.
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


def _ignore_stop_signals(sockets: Sequence[socket.socket]) -> None:
    """A process manager may signal every process at once, and the supervisor decides what stops.

    A handler and not SIG_IGN, which the programs that a job starts would inherit.
    """

    def undo_in_child() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for sock in sockets:
            sock.close()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    for sock in sockets:
        sock.set_inheritable(False)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=undo_in_child)


def _obey(control: Channel, threads: dict[int, WorkerThread]) -> None:
    while not control.is_closed:
        for order in control.receive():
            threads[order.thread_index].environment.interrupt(order)
    # With the supervisor gone no lease is renewed, and another worker will soon run these jobs.
    kill_group(os.getpid())
