from django_jobs import job
from tests.support.journal import record


def refund():
    record("ran", label="wrapped")


def view():
    @job
    def local(): ...

    local.dispatch()
