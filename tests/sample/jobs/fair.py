from contextlib import contextmanager
from contextvars import ContextVar

from django_jobs import Job, current_job, job
from tests.support.journal import record

current_tenant = ContextVar("current_tenant", default=None)


class TenantCarrier:
    name, scopes_keys, fair = "tenant", True, True

    def capture(self):
        return current_tenant.get()

    @contextmanager
    def restore(self, value):
        token = current_tenant.set(value)
        try:
            yield
        finally:
            current_tenant.reset(token)


@contextmanager
def as_tenant(name):
    with TenantCarrier().restore(name):
        yield


@job
def work_for(tenant, label=None, password=None):
    record("ran", label=label)


@job(tries=2, backoff=0)
def fail_for(tenant):
    raise ValueError(current_job().attempt)


class Report(Job):
    customer: str = "acme"

    def handle(self):
        pass


# Every test project has these jobs. On beanstalkd, one that was declared with fair_by would fail the system checks.
serve = work_for.options(fair_by="tenant")
always_fail = fail_for.options(fair_by="tenant")
report = Report.options(fair_by=lambda customer: customer)
