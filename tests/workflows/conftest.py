import pytest

from django_jobs.testing import fake
from tests.sample.jobs import workflows


@pytest.fixture
def queue(db, journal):
    with fake() as queue:
        yield queue


@pytest.fixture
def broken():
    yield workflows.broken
    workflows.broken.clear()


@pytest.fixture
def start():
    """Dispatch a workflow whose body is the function."""

    def start(function, **options):
        workflows.script["main"] = function
        return workflows.scripted.options(**options).dispatch()

    yield start
    workflows.script.clear()
