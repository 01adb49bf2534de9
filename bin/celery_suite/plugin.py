"""Points Celery's tests at a worker in another process, in place of the one that they would embed."""

import sys
from contextlib import nullcontext
from types import ModuleType

import django
import pytest
from celery.contrib.testing import manager, worker
from django.db import connections

django.setup()
# The tests of older Celery releases import this plugin, whose fixture is now part of pytest.
sys.modules["pytest_subtests"] = ModuleType("pytest_subtests")
worker.start_worker = lambda *arguments, **options: nullcontext()
# This runs after every test, and needs remote control.
manager.Manager.wait_until_idle = lambda self: None


def pytest_runtest_setup():
    connections.close_all()  # One test forks, and its processes must not share a database connection.


def pytest_collection_modifyitems(items):
    for item in items:
        # Some tests begin with a ping, only to see that the worker is up. That needs remote control too.
        item.module.assert_ping = lambda manager: None
        # The tests of this option wait ten seconds, many times over, to see that nothing happens.
        seconds = 400 if "allow_error_cb_on_chord_header" in item.name else 40
        item.add_marker(pytest.mark.timeout(seconds), append=False)
