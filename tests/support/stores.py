"""The stores that tests run on. A server starts when a test first needs it, and serves the whole session."""

import os
from contextlib import ExitStack

import pytest

from tests.support.servers import Beanstalkd, MariaDB, MySQL, Postgres, Redis, ServerMissing, Sqs

# Each store's database, and its broker if it has one.
STORES = {
    "sqlite": ("sqlite", None),
    "postgresql": ("postgresql", None),
    "mariadb": ("mariadb", None),
    "redis": ("postgresql", "redis"),
    "beanstalkd": ("postgresql", "beanstalkd"),
    "sqs": ("postgresql", "sqs"),
}
USUAL_STORES = ("sqlite", "postgresql", "mariadb", "redis")
MYSQL_SERVER = MySQL if os.environ.get("TEST_MYSQL") else MariaDB
SERVERS = {
    "postgresql": lambda: Postgres(fsync="off", max_connections=300),
    "mariadb": lambda: MYSQL_SERVER(innodb_flush_method="nosync", max_connections=300),
    "redis": Redis,
    "beanstalkd": Beanstalkd,
    "sqs": Sqs,
}


def stores_for(test):
    """With TEST_STORE set, every test that is not tied to other stores runs on that one, and the rest are skipped."""
    named = test.get_closest_marker("stores")
    stores = named.args if named else USUAL_STORES
    if test.get_closest_marker("every_driver"):
        stores = (*stores, *(store for store in STORES if store not in USUAL_STORES))
    if chosen := os.environ.get("TEST_STORE"):
        if chosen not in STORES:
            raise pytest.UsageError(f"TEST_STORE must be one of {', '.join(STORES)}, not {chosen!r}.")
        return [chosen] if chosen in stores or not named else []
    return stores


class Servers:
    def __init__(self):
        self.stack = ExitStack()
        self._running = {}

    def shared(self, name):
        if name not in self._running:
            self._running[name] = start(SERVERS[name], self.stack)
        return self._running[name]


def start(make_server, stack):
    try:
        return stack.enter_context(make_server())
    except ServerMissing as missing:
        unavailable(str(missing))


def unavailable(how_to_install):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(how_to_install)


def broker_settings(name, server, namespace):
    """A JOBS connection whose queues no other test shares."""
    if name == "sqs":
        return {"DRIVER": name, "ENDPOINT_URL": server.url, "REGION": "eu-west-1", "PREFIX": f"{namespace}-"}
    return {"DRIVER": name, "URL": server.url, "PREFIX": namespace}
