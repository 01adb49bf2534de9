import signal

import pytest
from django.db import connection

from django_jobs.db.access import transact
from django_jobs.exceptions import StoreUnavailable
from django_jobs.features.limits.holds import lock_keys
from django_jobs.models import Marker
from tests.support.servers import wait_until

HOLDS_A_LOCK = """
import time
from django_jobs.db.access import transact
from django_jobs.features.limits.holds import lock_keys
from django_jobs.models import Marker
transact(lambda: (lock_keys(["aa"]), Marker.objects.count(), print("locked", flush=True), time.sleep(600)))
"""


@pytest.mark.stores("postgresql", "mariadb")
def test_a_frozen_process_does_not_keep_a_limits_lock(project):
    project.configure(LEASE=1)
    transact(lambda: lock_keys(["aa"]))
    frozen = project.script(HOLDS_A_LOCK)
    frozen.wait_for_output("locked")
    frozen.signal(signal.SIGSTOP)

    transact(lambda: lock_keys(["aa"]))

    assert Marker.objects.get(key="aa").value == 2


@pytest.mark.stores("postgresql")
def test_a_session_that_is_ended_for_idling_in_a_transaction_is_an_outage(project):
    def idle():
        connection.cursor().execute("SET LOCAL idle_in_transaction_session_timeout = 1")
        wait_until(Marker.objects.exists)

    with pytest.raises(StoreUnavailable):
        transact(idle)
