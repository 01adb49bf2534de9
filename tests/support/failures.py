"""Failed jobs that no worker had to run, and commands that run in the test's own process."""

from io import StringIO
from typing import NamedTuple

from django.core.management import CommandError, call_command
from django.db import connection

from django_jobs.conf import get_settings
from django_jobs.core.context import capture_locale
from django_jobs.dispatching.route import new_id, route_for
from django_jobs.models import FailedJob
from tests.sample.jobs.basic import mark


def sealed(job):
    """The job's id and envelope."""
    job_id = new_id()
    return job_id, route_for(job).serialize(job, job_id, capture_locale()).body


def _failed(job, fields):
    job_id, body = sealed(job)
    defaults = {"job_id": job_id, "name": job.name, "connection": get_settings().default, "queue": "default"}
    error = {"exception_type": "ValueError", "exception": "ValueError: boom"}
    return FailedJob(**defaults | error | {"envelope": body} | fields)


def make_failed(job=None, **fields):
    failed = _failed(job or mark.job(), fields)
    failed.save()
    return failed


def make_many_failed(count, job_for=mark.job, **fields):
    FailedJob.objects.bulk_create((_failed(job_for(number), fields) for number in range(count)), batch_size=1000)


def multiply_failed(doublings):
    """Copy every row that many times over, inside the database."""
    copied = ", ".join(field.column for field in FailedJob._meta.fields if field.name not in ("id", "job_id"))
    with connection.cursor() as cursor:
        for number in range(doublings):
            cursor.execute(
                f"INSERT INTO django_jobs_failedjob (job_id, {copied}) "
                f"SELECT 'copy{number}_' || id, {copied} FROM django_jobs_failedjob"
            )


class Result(NamedTuple):
    code: int
    out: str
    err: str


class Terminal(StringIO):
    def isatty(self):
        return True


def run(*arguments, stderr=None):
    out, err, code = StringIO(), stderr or StringIO(), 0
    try:
        call_command(*arguments, stdout=out, stderr=err)
    except CommandError as error:
        code = error.returncode
        err.write(str(error))
    return Result(code, out.getvalue(), err.getvalue())
