import pytest
from django.db import connection

from django_jobs.drivers.base import Outgoing
from tests.sample.jobs.basic import nothing


@pytest.mark.stores("postgresql")
def test_dispatch_goes_on_when_the_session_loses_its_prepared_statement(project):
    for number in range(30):
        nothing.options(priority=number).dispatch(number)
    with connection.cursor() as cursor:
        cursor.execute("SELECT name FROM pg_prepared_statements")
        assert cursor.fetchall() == [("django_jobs_push",)]
        cursor.execute("DISCARD ALL")
    nothing.dispatch(0)

    claimed = project.driver.exchange([], ["default"], 100).messages
    assert [project.driver.as_outgoing(message).priority for message in claimed] == [*range(29, -1, -1), 0]


@pytest.mark.stores("postgresql")
def test_claims_go_on_when_the_session_loses_its_prepared_statements(project):
    driver, bodies, held = project.driver, [], []
    driver.push([Outgoing("default", str(number)) for number in range(40)])
    for number in range(41):
        if number == 30:
            with connection.cursor() as cursor:
                cursor.execute("DEALLOCATE django_jobs_claim_full_scan")
        held = driver.exchange(held, ["default"], 1).messages
        bodies += [message.body for message in held]

    assert (bodies, project.stats()) == ([str(number) for number in range(40)], (0, 0, 0))
