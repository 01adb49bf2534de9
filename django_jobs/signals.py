"""A job's signals have its class or @job function as sender. A receiver that raises is logged and changes nothing."""

from django.dispatch import Signal

job_dispatched = Signal()  # job, ticket, connection, queue, options
job_started = Signal()  # attempt
job_succeeded = Signal()  # attempt
job_released = Signal()  # attempt, delay
job_retrying = Signal()  # attempt, error, delay
job_failed = Signal()  # attempt, error
job_discarded = Signal()  # attempt, reason

worker_started = Signal()  # connection, queues
worker_stopping = Signal()  # reason
worker_stopped = Signal()  # reason
executor_started = Signal()  # threads
executor_stopping = Signal()

queue_wait_exceeded = Signal()  # connection, queue, wait, threshold
