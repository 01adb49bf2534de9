"""SQS is priced by the call, so these count calls."""

import time

from benchmarks.work import work
from benchmarks.work.draining import drain, fill
from tests.support.servers import wait_until

QUEUES = ("high", "default")
SECONDS = 45


@work("API calls from dispatch_many to delete", "calls a job")
def sqs_calls(trial):
    """Every call counts, those of the worker's start too."""
    count = trial.job_count()
    drain(trial, count, fill, "noop")
    trial.stop_workers()  # This acknowledges whatever has finished.
    return sum(trial.stores.sqs_server.control().values()) / count


@work("API calls of an idle worker", "calls a minute for each queue")
def sqs_idle(trial):
    server = trial.stores.sqs_server
    trial.start_workers([f"{command} --queue {','.join(QUEUES)}" for command in trial.adapter.WORKERS])
    # Each queue has one quick look before its first long poll.
    wait_until(lambda: server.control().get("ReceiveMessage", 0) >= 2 * len(QUEUES), timeout=30, interval=0.1)
    before = sum(server.control().values())
    time.sleep(SECONDS)
    return (sum(server.control().values()) - before) / len(QUEUES) * 60 / SECONDS
