"""LISTEN and NOTIFY. A listener needs a session to itself, so behind a pooler workers poll instead."""

import selectors
from typing import Any

from django.db.backends.postgresql.psycopg_any import is_psycopg3

from django_jobs.db.prepared import sqlstate


def is_notification_refused(error: Exception) -> bool:
    """Return whether the server's notification queue is full, as it is after a listener stops reading."""
    return sqlstate(error) == "54000" and "NOTIFY" in str(error)


class Notifications:
    """Collects a connection's notifications, including those that arrive during its statements."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        self._received: list[Any] = [] if is_psycopg3 else raw.notifies
        if is_psycopg3:
            raw.add_notify_handler(self._received.append)

    def wait(self, timeout: float) -> list[str]:
        """Return the payloads that have arrived, waiting up to `timeout` for the first."""
        if not self._received:
            with selectors.DefaultSelector() as selector:
                selector.register(self.raw, selectors.EVENT_READ)
                selector.select(timeout)
            if is_psycopg3:  # Not notifies(), which takes a timeout only from psycopg 3.2.
                self.raw.pgconn.consume_input()
                while notice := self.raw.pgconn.notifies():
                    self.raw.pgconn.notify_handler(notice)
            else:
                self.raw.poll()
        payloads = [notice.payload for notice in self._received]
        self._received.clear()
        return payloads
