import pytest

pytest.register_assert_rewrite(*(f"django_jobs.testing.{name}" for name in ("contract", "fairness_contract", "verbs")))

from django_jobs.testing import DriverContract  # noqa: E402


def lease_for(test):
    """Short only where the test waits for one to end, so that elsewhere a slow machine loses none."""
    if "renewed" in test.name:
        return 3
    if not any(word in test.name for word in ("rescued", "expired", "former_owner")):
        return 60
    return 3 if "sqs" in test.name or "beanstalkd" in test.name else 1  # Theirs end by themselves, at any moment.


@pytest.mark.every_driver
class TestEveryDriver(DriverContract):
    @pytest.fixture
    def driver(self, project, request):
        project.configure(LEASE=lease_for(request.node))
        return project.driver
