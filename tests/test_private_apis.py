"""Each private API that the package uses still works as it expects."""

import pytest
from django.db import OperationalError, connections

from django_jobs import private_apis


@pytest.mark.django_db(databases=["default", "other"])
def test_a_database_error_leads_to_its_connection():
    with pytest.raises(OperationalError) as raised, connections["other"].cursor() as cursor:
        cursor.execute("SELECT * FROM no_such_table")

    assert private_apis.connection_that_raised(raised.value) is connections["other"]
    assert private_apis.connection_that_raised(OperationalError("made by hand")) is None
