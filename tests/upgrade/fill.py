"""Run by the released code, to fill a store. Each step prints the ids that the test needs, as JSON."""

import json
import os
import sys
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path

import django
from django.core.management import call_command
from django.db import transaction

import django_jobs

VALUE = {"price": Decimal("9.50"), "at": datetime(2027, 1, 1, tzinfo=UTC), "sizes": (1, {2})}


def before_the_worker():
    """Dispatch the jobs that the release's own worker runs, in whole or in part."""
    from django_jobs import batch, chain, dispatch
    from tests.upgrade.jobs import Echo, fixed_by_the_upgrade, paced, plain, walks

    call_command("migrate", verbosity=0)
    paced.dispatch("paced 1")
    links = [plain.job("link 1"), fixed_by_the_upgrade.job("link 2"), plain.job("link 3")]
    members = [plain.job("member 1"), fixed_by_the_upgrade.job("member 2"), plain.options(queue="new").job("member 3")]
    ids = {
        "failed": fixed_by_the_upgrade.dispatch("failed").id,
        "finished": Echo.dispatch("finished", VALUE).id,
        "walk": walks.dispatch().id,
        "chain": str(dispatch(chain(links, then=plain.job("chain then"), catch=plain.job("chain catch"))).pk),
        "batch": str(dispatch(batch(members, then=plain.job("batch then"), finally_=plain.job("batch finally"))).pk),
    }
    print(json.dumps(ids))


def after_the_worker():
    """Dispatch the jobs that only today's worker sees."""
    from django.contrib.auth.models import Group

    from django_jobs import dispatch, run_now
    from django_jobs.models import JobRecord, QueuedJob
    from django_jobs.operations.bulk import delete_failed_jobs
    from tests.upgrade.jobs import Echo, debounced, in_turn, paced, plain, undeclared, unique

    group = Group.objects.create(name="staff")
    plain.dispatch("queued")
    plain.options(delay=2).dispatch("delayed")
    dispatch(partial(undeclared, "partial"))
    for number in (1, 2, 3):
        in_turn.dispatch(f"turn {number}", group)
        paced.dispatch(f"paced {number + 1}")
    for key in ("kept", "replaced"):
        debounced.dispatch(f"{key} 1", key)
        debounced.dispatch(f"{key} 2", key)
    cancelled = Echo.dispatch("cancelled", None)
    assert cancelled.cancel()
    ids = {
        "cancelled": cancelled.id,
        "tomorrow": Echo.options(delay=86400).dispatch("tomorrow", None).id,
        "model": Echo.dispatch("model", group).id,
        "encrypted": Echo.options(encrypt=True).dispatch("encrypted", VALUE).id,
        "built in": delete_failed_jobs.options(track=True).dispatch([]).id,
        "unique": unique.dispatch(group).id,
        "scheduled": run_now("leap day"),
    }
    blocked = JobRecord.objects.filter(state=JobRecord.State.PARKED).values_list("name", flat=True)
    assert set(blocked) == {"tests.upgrade.jobs.in_turn", "tests.upgrade.jobs.paced"}
    print(json.dumps(ids), flush=True)

    # Exit right after the commit, before the job is sent to a broker, so that it stays in the outbox.
    with transaction.atomic():
        transaction.on_commit(partial(os._exit, 0))
        assert QueuedJob.objects.filter(envelope__contains=plain.dispatch("outbox").id).exists()


if __name__ == "__main__":
    assert Path(django_jobs.__file__).is_relative_to(Path.cwd()), "This must import the released code."
    django.setup()
    globals()[sys.argv[1]]()
