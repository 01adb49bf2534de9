"""Makes an executor act as a process of Celery's pool, and keeps `celery worker` from starting."""

import logging
import os
from typing import Any

from celery import signals as celery_signals
from celery._state import _set_task_join_will_block
from celery.app import trace

from django_jobs import signals
from django_jobs.contrib.celery import interrupting, running
from django_jobs.contrib.celery.project import URL, get_app

logger = logging.getLogger("django_jobs.worker")


def connect() -> None:
    signals.executor_started.connect(_start)
    signals.executor_stopping.connect(_stop)
    celery_signals.worker_init.connect(_refuse_celery_worker)


class _LastResort(logging.Handler):
    """Celery gives each of its loggers a NullHandler, so Python would print no task's warning or error by default."""

    def emit(self, record: logging.LogRecord) -> None:
        is_outcome = record.name == trace.logger.name and hasattr(record, "data")  # The worker logs that itself.
        if logging.lastResort and not is_outcome and not _has_other_handler(logging.getLogger(record.name)):
            logging.lastResort.handle(record)


def _has_other_handler(logger: logging.Logger) -> bool:
    if any(not isinstance(handler, logging.NullHandler | _LastResort) for handler in logger.handlers):
        return True
    return bool(logger.propagate and logger.parent and _has_other_handler(logger.parent))


def _start(threads: int, **kwargs: Any) -> None:
    running.prepare()
    logging.getLogger("celery").addHandler(_LastResort(logging.WARNING))
    interrupting.start()
    # Celery refuses result.get() in a task, since it can deadlock. That flag is global, so its thread pool does not.
    _set_task_join_will_block(threads == 1)
    if threads > 1 and not all(task.acks_late or name.startswith("celery.") for name, task in get_app().tasks.items()):
        logger.warning("A Celery task without acks_late runs alone in its process. Use --processes, not --threads.")
    get_app().loader.init_worker()
    get_app().loader.init_worker_process()
    celery_signals.worker_process_init.send(sender=None)


def _stop(**kwargs: Any) -> None:
    celery_signals.worker_process_shutdown.send(sender=None, pid=os.getpid(), exitcode=0)


def _refuse_celery_worker(sender: Any, **kwargs: Any) -> None:
    if str(sender.app.conf.broker_read_url).startswith(URL):
        raise SystemExit(  # Celery would log any other exception, and go on.
            f"`celery worker` cannot read from {URL}. Run `manage.py queue_work` instead. "
            "To drain the old broker, use `celery --broker OLD_URL worker`."
        )
