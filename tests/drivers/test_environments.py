"""Two environments that share a broker and its prefix neither run nor lose each other's jobs."""

import secrets
import shutil
import time

import pytest
from django.db import connection, transaction

from django_jobs import dispatch_many
from django_jobs.core.context import capture_locale
from django_jobs.dispatching.route import new_id, route_for
from django_jobs.drivers.environments import OwnJobs, get_environment
from django_jobs.models import FailedJob
from tests.sample.jobs.basic import explode, mark

ANOTHER_KEY = {"SECRET_KEY": "staging's own"}


def sqlite(path):
    return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(path)}


@pytest.mark.stores("redis")
def test_a_worker_leaves_another_environments_jobs_and_runs_its_own(project, journal):
    large = secrets.token_hex(600_000)  # SQS and beanstalkd get only a reference to it.
    mark.dispatch("direct")
    mark.dispatch(large)
    with transaction.atomic():
        mark.options(track=True).dispatch("through the outbox")
    project.manage(
        "shell", "-c", "from tests.sample.jobs.basic import mark; mark.dispatch('own')", settings=ANOTHER_KEY
    )

    staging = project.drain(settings=ANOTHER_KEY)
    clearing = project.manage("queue_clear", "--no-input", settings=ANOTHER_KEY)

    assert journal.labels() == ["own"]
    assert staging.stderr.count("its own 'PREFIX'") == 1
    assert "its own 'PREFIX'" in clearing.stderr
    project.worker()
    journal.wait_for("ran", 4)
    project.wait_until_empty()
    assert sorted(journal.labels(), key=len) == ["own", "direct", "through the outbox", large]
    assert not FailedJob.objects.exists()


@pytest.mark.stores("redis")
def test_a_foreign_backlog_neither_starves_a_worker_nor_keeps_it_busy(project):
    dispatch_many((mark.job() for _ in range(1000)), priority=5)
    project.override(**ANOTHER_KEY)
    mark.dispatch("own")
    own_jobs, claimed, claims = OwnJobs(project.driver), [], []

    while not claimed:
        claimed = own_jobs.exchange([], ["default"], 1).messages
        claims.append(claimed)
        assert len(claims) < 2000
    time.sleep(0.3)

    assert '"label":"own"' in claimed[0].body
    assert project.stats().ready < 500
    assert sum(project.stats()) == 1001


@pytest.mark.stores("redis")
def test_a_database_tells_its_own_earlier_name_from_another_database(project, journal):
    first, moved, unrelated = (project.folder / f"{name}.sqlite3" for name in ("first", "moved", "unrelated"))
    project.use_database(sqlite(unrelated))
    connection.close()
    shutil.copy(unrelated, first)
    project.use_database(sqlite(first), migrate=False)
    project.configure()
    project.manage("migrate")
    mark.dispatch("before the move")
    first.rename(moved)

    assert "'PREFIX'" in project.drain(settings={"DATABASES": {"default": sqlite(unrelated)}}).stderr
    assert journal.labels() == []
    worker = project.worker(settings={"DATABASES": {"default": sqlite(moved)}})
    journal.wait_for("ran")
    assert "'PREFIX'" not in worker.stderr


@pytest.mark.stores("redis")
def test_jobs_outlive_a_change_of_secret_key_and_an_upgrade(project, journal, settings):
    old_key, old_id = settings.SECRET_KEY, get_environment().id
    mark.dispatch("fallback")
    project.drain(settings=ANOTHER_KEY | {"SECRET_KEY_FALLBACKS": [old_key]})
    mark.dispatch("accepted")
    unstamped = route_for(mark.job()).serialize(mark.job("from 0.1"), new_id(), capture_locale())
    project.driver.push([unstamped._replace(body=unstamped.body.replace(get_environment().member, ""))])
    project.drain(settings=ANOTHER_KEY | {"JOBS": project.settings["JOBS"] | {"ACCEPT_ENVIRONMENTS": [old_id]}})

    assert journal.labels() == ["fallback", "accepted", "from 0.1"]


@pytest.mark.stores("redis")
def test_a_job_that_a_restored_copy_retries_belongs_to_the_copy(project):
    explode.options(tries=1).dispatch()
    project.drain()
    project.manage("queue_retry", "all", settings=ANOTHER_KEY)

    [body] = project.driver.peek("default")
    assert get_environment().foreign_id(body)
    assert body.count('"env":') == 1
