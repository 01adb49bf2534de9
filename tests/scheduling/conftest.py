import pytest

from django_jobs.features.schedules.declaring import declared
from django_jobs.features.schedules.stored import schedulable_jobs
from tests.scheduling import reports as reports_module


@pytest.fixture(autouse=True)
def no_other_schedules():
    before = declared.copy()
    declared.clear()
    yield
    declared[:] = before


@pytest.fixture
def reports(monkeypatch):
    """The schedulable jobs, as if Django had imported their module at start-up."""
    for definition in schedulable_jobs():
        monkeypatch.setattr(definition, "module", None)
    return reports_module
