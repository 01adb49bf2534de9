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


@job(fair_by="tenant")
def serve(tenant, label=None, password=None):
    record("ran", label=label)


@job(fair_by="tenant", tries=2, backoff=0)
def always_fail(tenant):
    raise ValueError(current_job().attempt)


class Report(Job, fair_by=lambda customer: customer):
    customer: str = "acme"

    def handle(self):
        pass
