"""Dispatches as a view does with ATOMIC_REQUESTS on two databases, and dies between their commits."""

import os

import django
from django.db import transaction

if __name__ == "__main__":
    django.setup()
    from tests.sample.jobs.basic import mark

    with transaction.atomic("other"), transaction.atomic():
        transaction.on_commit(lambda: os._exit(7))
        mark.dispatch("plain")
        mark.options(track=True).dispatch("tracked")
        mark.options(delay=3600).dispatch("delayed")
