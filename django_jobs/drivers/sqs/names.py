"""Finds a connection's queues among all those of an AWS account.

A prefix is not enough: "shop-staging-default" starts with "shop-" too. So a listed queue counts only if its name
cannot hide a longer prefix. Any other name is recorded in the database when this project first pushes to it.
"""

import logging
import re
from collections.abc import Iterator
from functools import partial

from django.db import Error, transaction

from django_jobs.conf import ConnectionSettings, get_settings
from django_jobs.db.access import get_dialect, transact, translate_errors
from django_jobs.drivers.sqs.api import Api
from django_jobs.exceptions import JobsError
from django_jobs.models import Marker

logger = logging.getLogger("django_jobs.dispatch")

_MARKER_KIND = "sqs_queue"


class QueueNames:
    def __init__(self, api: Api, settings: ConnectionSettings) -> None:
        self._api = api
        self._key_prefix = f"{settings.name} "
        self._configured = {settings.queue, *api.urls}
        self._known = set(self._configured)
        self._can_list = api.prefix.endswith(("-", "_"))

    def all(self) -> list[str]:
        markers = Marker.objects.filter(kind=_MARKER_KIND).values_list("key", flat=True)
        with translate_errors():
            recorded = {key.removeprefix(self._key_prefix) for key in markers if key.startswith(self._key_prefix)}
        return sorted({*self._configured, *recorded, *filter(self._is_unambiguous, self._list())})

    def record(self, queues: set[str]) -> None:
        """Record the queues that all() could not find otherwise. Never raises, because the jobs are already stored."""
        for queue in queues - self._known:
            if self._is_unambiguous(queue):
                self._known.add(queue)
            elif get_dialect().connection.in_atomic_block:
                transaction.on_commit(partial(self._write, queue), get_settings().database)
            else:
                self._write(queue)

    def _write(self, queue: str) -> None:
        if queue in self._known:
            return
        self._known.add(queue)
        try:
            transact(partial(Marker.objects.get_or_create, kind=_MARKER_KIND, key=self._key_prefix + queue))
        except (Error, JobsError) as error:
            logger.warning("queue_status may omit the SQS queue %r, whose name was not stored. %s", queue, error)

    def _is_unambiguous(self, queue: str) -> bool:
        return self._can_list and bool(re.fullmatch("[A-Za-z0-9]+", queue))

    def _list(self) -> Iterator[str]:
        page = {"QueueNamePrefix": self._api.prefix, "MaxResults": 1000}
        while self._can_list:
            reply = self._api.call("list_queues", **page)
            yield from (url.rpartition("/")[2].removeprefix(self._api.prefix) for url in reply.get("QueueUrls", ()))
            if "NextToken" not in reply:
                return
            page["NextToken"] = reply["NextToken"]
