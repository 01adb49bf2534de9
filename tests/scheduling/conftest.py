import pytest

from django_jobs.features.schedules.declaring import declared


@pytest.fixture(autouse=True)
def no_other_schedules():
    before = declared.copy()
    declared.clear()
    yield
    declared[:] = before
