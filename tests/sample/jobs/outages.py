"""Jobs that use a database while it is in trouble, or that are the trouble."""

from django.db import Error, connection, connections, transaction

from django_jobs import current_job, job
from tests.sample.models import Note
from tests.support.journal import record, wait_at_gate


class StorageError(Exception):
    pass


@job(backoff=0)
def write(label, alias="default", gate=None):
    """Hides the database's error inside its own, as a library would."""
    record("started", label=label)
    if gate:
        wait_at_gate(gate)
    try:
        with transaction.atomic(alias):
            Note.objects.using(alias).create(text=label)
    except Error:
        raise StorageError from None
    record("ran", label=label, attempt=current_job().attempt)


@job(tries=1)
def write_once(label, gate=None):
    write(label, gate=gate)


@job(tries=1)
def read_argument(note):
    record("ran", label=note.text, attempt=current_job().attempt)


@job(backoff=0)
def hold_connection(label, seconds):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_sleep(%s)" if connection.vendor == "postgresql" else "SELECT SLEEP(%s)", [seconds])
    record("ran", label=label, attempt=current_job().attempt)


@job(tries=2, backoff=0)
def run_sql(*statements, alias="default"):
    record("started", attempt=current_job().attempt)
    with connections[alias].cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


@job(backoff=2)
def stumble():
    if current_job().attempt == 1:
        record("stumbled")
        raise ValueError("The first try fails.")
    record("recovered")
