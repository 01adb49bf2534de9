import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from asgiref.sync import async_to_sync
from channels.layers import get_channel_layer
from django.contrib.auth.models import User
from django.db import transaction
from websockets.sync.client import connect

from django_jobs.contrib.broadcasting import broadcast
from django_jobs.contrib.notifications import group_of, notify
from django_jobs.exceptions import InvalidJob, InvalidSetting
from django_jobs.models import FailedJob
from tests.sample.factories import UserFactory
from tests.sample.jobs.late import import_afresh
from tests.sample.notifications import Invited
from tests.support.servers import HOST, free_port, wait_until

pytestmark = pytest.mark.stores("sqlite")
IN_MEMORY = {"default": {"BACKEND": "channels.layers.InMemoryChannelLayer"}}


@dataclass
class Paid:
    by: User
    total: Decimal
    at: datetime

    def broadcast_on(self):
        return ["orders", "nobody"]


def joined(port, group):
    def attempt():
        with suppress(ConnectionRefusedError):
            return connect(f"ws://{HOST}:{port}/{group}", proxy=None, open_timeout=30)

    return wait_until(attempt, 60, interval=0.1)


def test_a_worker_reaches_websocket_clients(project, servers):
    hosts = [{"address": servers.shared("redis").url, "socket_timeout": 15}]
    layer = {"BACKEND": "channels_redis.core.RedisChannelLayer", "CONFIG": {"hosts": hosts}}
    project.override(CHANNEL_LAYERS={"default": layer})
    port, ada = free_port(), UserFactory()
    project.script(f"import uvicorn; uvicorn.run('tests.contrib.sockets:application', host={HOST!r}, port={port})")
    with transaction.atomic():
        broadcast("rolled.back", to="orders")
        transaction.set_rollback(True)
    assert broadcast(Paid(ada, Decimal("9.50"), datetime(2030, 1, 2, tzinfo=UTC))) == 2
    broadcast("closing", {"note": "à bientôt"}, to="orders")
    notify(ada, Invited(date(2030, 1, 2), ("broadcast",)))

    with joined(port, "orders") as orders, joined(port, group_of(ada)) as inbox:
        project.drain()
        assert [json.loads(client.recv(30)) for client in (orders, orders, inbox)] == [
            ["Paid", {"by": ada.pk, "total": "9.50", "at": "2030-01-02T00:00:00Z"}],
            ["closing", {"note": "à bientôt"}],
            ["tests.sample.notifications.Invited", {"day": "2030-01-02"}],
        ]


def test_the_in_memory_layer_serves_only_its_own_process(project):
    project.override(CHANNEL_LAYERS=IN_MEMORY)
    layer = get_channel_layer()
    async_to_sync(layer.group_add)("orders", "client")
    broadcast("now", to="orders", queued=False)
    assert async_to_sync(layer.receive)("client") == {"type": "broadcast.event", "event": "now", "data": {}}

    broadcast("later", to="orders")
    project.drain()
    assert "cannot reach another process" in FailedJob.objects.get().exception


def test_the_in_memory_layer_is_refused_when_the_job_is_imported_late(project):
    project.override(CHANNEL_LAYERS=IN_MEMORY)
    import_afresh.dispatch("django_jobs.contrib.broadcasting.layers")
    broadcast("later", to="orders")
    project.drain()
    assert "cannot reach another process" in FailedJob.objects.get().exception


@pytest.mark.parametrize(
    ("data", "to", "text"),
    [
        (None, None, "needs groups"),
        (None, "user:1", "'user:1' is not a group"),
        (None, 7, "7 is not a group"),
        ({"n": 2**64}, "a", "64 bits"),
        ({"n": float("nan")}, "a", "cannot be serialized as JSON"),
        ({"n": object()}, "a", "cannot be serialized as JSON"),
    ],
)
def test_what_no_client_could_get_is_refused_at_once(settings, data, to, text):
    settings.CHANNEL_LAYERS = IN_MEMORY
    with pytest.raises(InvalidJob, match=text):
        broadcast("event", data, to=to)


def test_a_missing_layer_is_named():
    with pytest.raises(InvalidSetting, match="CHANNEL_LAYERS has no 'default'"):
        broadcast("event", to="orders")
