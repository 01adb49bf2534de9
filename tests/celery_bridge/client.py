"""Runs a chord, and prints the result backend's name and the result."""

import django
from celery import chord

django.setup()

from tests.celery_bridge.shop.tasks import add, total  # noqa: E402

print(type(add.backend).__name__, chord([add.s(n, n) for n in range(4)], total.s()).delay().get(timeout=60))
