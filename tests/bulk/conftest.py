import pytest

from django_jobs.models import BulkItem, JobRecord
from django_jobs.testing import fake
from tests.sample.jobs import bulk


@pytest.fixture
def queue(db, journal):
    with fake() as queue:
        yield queue
    bulk.broken.clear()
    bulk.released.clear()


@pytest.fixture
def calls(journal):
    """Return a function that lists the items of each call so far."""
    return lambda: [entry["items"] for entry in journal.entries("call")]


@pytest.fixture
def is_settled():
    return lambda: not (BulkItem.objects.exists() or JobRecord.objects.filter(state__lt=JobRecord.State.SUCCEEDED))
