"""Does what a request would do with a secret, and then reports to Sentry with the breadcrumbs of all that."""

import os

import django

django.setup()

import sentry_sdk  # noqa: E402
from django.contrib.auth.models import User  # noqa: E402
from django.db import DatabaseError, connection, transaction  # noqa: E402

from django_jobs import batch, chain, dispatch, dispatch_many  # noqa: E402
from django_jobs.models import FailedJob  # noqa: E402
from tests.sample.jobs.monitored import echo, refuse  # noqa: E402
from tests.support.journal import record  # noqa: E402


def request():
    secret = os.environ["TEST_SECRET"]
    User.objects.filter(username="the project's own value").exists()
    refuse.dispatch(secret)
    dispatch_many([echo.job(secret), echo.job(secret)])
    with transaction.atomic():
        echo.dispatch(secret)
        dispatch(chain(echo.job(secret), refuse.job(secret)))
        dispatch(batch([echo.job(secret)]))
    try:
        echo.dispatch([secret, object()])
    except Exception:
        sentry_sdk.capture_exception()
    try:
        with transaction.atomic():
            for _ in range(2):
                FailedJob.objects.create(job_id="twice", envelope=secret)
    except DatabaseError:
        sentry_sdk.capture_exception()


def query_of_the_project(table):
    try:
        connection.cursor().execute(f"SELECT * FROM {table}")
    except DatabaseError:
        sentry_sdk.capture_exception()


with sentry_sdk.start_span(name="request"):
    request()
query_of_the_project("missing")
record("queries", queries=list(connection.queries))
