"""The kombu transport django-jobs://. It dispatches a job for each task that is published, and consumes nothing."""

from functools import partial
from typing import Any, NoReturn

from celery.exceptions import OperationalError
from kombu import serialization
from kombu.transport import virtual

from django_jobs import BoundJob, dispatch
from django_jobs.contrib.celery import SCHEME, waiting
from django_jobs.contrib.celery.declaring import declare
from django_jobs.contrib.celery.event_loop import off_the_event_loop
from django_jobs.contrib.celery.messages import TASK_ID, to_arguments
from django_jobs.contrib.celery.project import URL, destination, get_app
from django_jobs.contrib.celery.revoking import revoke
from django_jobs.contrib.celery.running import current_run, parse_time
from django_jobs.db.transactions import open_transactions
from django_jobs.exceptions import InvalidJob, StoreUnavailable

_HIGHEST_PRIORITY = 100
# A project that sets one of these options has numbered its priorities for Redis, where 0 is first.
_REDIS_OPTIONS = frozenset({"priority_steps", "queue_order_strategy"})


def refuse(what: str, instead: str) -> NoReturn:
    raise NotImplementedError(f"The broker {URL} does not support {what}. {instead}")


def _send(job: BoundJob, options: dict[str, Any]) -> None:
    try:
        dispatch(job, **options)
    except StoreUnavailable as error:
        raise OperationalError(str(error)) from error
    waiting.note_dispatch(job.arguments[TASK_ID], job, options)


class Channel(virtual.Channel):  # type: ignore[misc]
    @off_the_event_loop
    def basic_publish(self, message: dict[str, Any], exchange: str, routing_key: str, **kwargs: Any) -> None:
        if exchange.endswith(".pidbox"):
            self._control(message)
        elif "task" in message["headers"]:
            message["properties"]["delivery_info"] = {"exchange": exchange, "routing_key": routing_key}
            for queue in self._queues(exchange, routing_key):
                self._dispatch(message | {"headers": message["headers"].copy()}, queue)
        else:
            refuse("events, or any message but a task", "Turn task_send_sent_event off, and use task_protocol 2.")

    def _queues(self, exchange: str, routing_key: str) -> list[str]:
        if not exchange:
            return [routing_key]
        for queue in get_app().amqp.queues.values():  # A Celery worker would have bound them.
            queue(self).declare()
        if self.typeof(exchange).type == "fanout":
            refuse("broadcast queues", "Send the task to an ordinary queue.")
        if queues := sorted(self._lookup(exchange, routing_key)):
            return queues
        raise InvalidJob(f"No queue in task_queues is bound to the exchange {exchange!r} with the key {routing_key!r}.")

    def _dispatch(self, message: dict[str, Any], queue: str) -> None:
        client, headers = self.connection.client, message["headers"]
        options = destination(client.hostname, queue)
        if headers["eta"]:
            options["delay"] = parse_time(headers["eta"])
        if headers["timelimit"][0]:
            options["timeout"] = headers["timelimit"][0]
        if priority := min(int(message["properties"]["priority"]), _HIGHEST_PRIORITY):
            options["priority"] = priority if _REDIS_OPTIONS.isdisjoint(client.transport_options) else -priority
        definition = declare(headers["task"])
        job = BoundJob(definition, to_arguments(message, definition.positional))
        if (run := current_run.get()) and run.is_continued_by(headers) and open_transactions():
            # retry() and replace() end with an exception, which would roll this job back with the task's atomic block.
            run.afterwards.append(partial(_send, job, options))
        else:
            _send(job, options)

    def _control(self, message: dict[str, Any]) -> None:
        command = serialization.loads(message["body"], message["content-type"], message["content-encoding"])
        if command["method"] != "revoke":
            refuse(f"remote control ({command['method']})", "Use queue_status, queue_pause or the admin.")
        ids = command["arguments"]["task_id"]
        revoke(ids if isinstance(ids, list) else [ids], terminate=command["arguments"]["terminate"])

    def _new_queue(self, queue: str, **kwargs: Any) -> None:
        if queue.endswith(".pidbox"):  # This is the queue for the workers' replies.
            refuse("remote control, inspect() or replies from workers", "Use queue_status or the admin.")

    def _has_queue(self, queue: str, **kwargs: Any) -> NoReturn:
        refuse("counting a queue's messages", "Use queue_status.")

    def _purge(self, queue: str) -> NoReturn:
        refuse("purging", "Use queue_clear.")

    def basic_consume(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("consumers or events", "Run tasks with queue_work, and watch them in the admin.")

    basic_get = basic_consume


class Transport(virtual.Transport):  # type: ignore[misc]
    Channel = Channel
    can_parse_url = True  # Otherwise kombu would turn the connection's name into lower case.
    driver_type = driver_name = SCHEME
