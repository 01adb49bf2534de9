"""Makes a process that a job forks, as multiprocessing.Pool does, independent of its executor."""

import os
import signal
import socket
from collections.abc import Sequence
from functools import partial

from django.core.cache import caches
from django.db import connections

from django_jobs.private_apis import take_connection_pools

# Closing an inherited connection would end the parent's session too, so these are never garbage collected.
_inherited: list[object] = []


def prepare_for_forks(sockets: Sequence[socket.socket]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(_detach_from_executor, sockets))


def _detach_from_executor(sockets: Sequence[socket.socket]) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for sock in sockets:
        sock.close()
    # The executor keeps connections open from job to job. The child opens its own when it needs them.
    for connection in connections.all(initialized_only=True):
        _inherited.extend([connection, *take_connection_pools(connection)])
        del connections[connection.alias]
    _inherited.extend(caches.all(initialized_only=True))
    for alias in caches:
        caches[alias] = caches.create_connection(alias)
