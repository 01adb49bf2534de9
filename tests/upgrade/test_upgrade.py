"""The last release fills a store. Today's code migrates it, and finishes every job."""

import json
import subprocess

import pytest
from django.contrib.auth.models import Group

from django_jobs import Ticket
from django_jobs.models import Batch, FailedJob
from tests.support.processes import ROOT
from tests.support.servers import wait_until
from tests.support.stores import STORES, unavailable
from tests.upgrade.fill import VALUE
from tests.upgrade.jobs import debounced, in_turn, unique

RELEASE = "df670ec"  # 0.1.0

RUN_BY_THE_RELEASE = ["paced 1", "finished", "item 0", "item 1", "link 1", "chain catch", "member 1"]
RUN_AFTER_THE_UPGRADE = [
    *("queued", "delayed", "partial", "model", "encrypted", "failed", "outbox", "scheduled", "unique"),
    *("item 2", "item 3"),
    *("link 2", "link 3", "chain then"),
    *("member 2", "member 3", "batch then", "batch finally"),
    *("turn 1", "turn 2", "turn 3", "turn 4"),
    *("paced 2", "paced 3", "paced 4"),
    *("kept 2", "replaced 3"),
]


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A folder with the released package. A process that starts there with `python -m` imports that package."""
    archive = subprocess.run(["git", "archive", RELEASE, "django_jobs"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        unavailable(f"This checkout lacks the commit {RELEASE}. Get it with: git fetch --unshallow")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


@pytest.fixture
def small_project(project, servers):
    """Move the project to an empty database. Return the settings for its processes, which omit the sample app."""
    kind = STORES[project.store][0]
    if kind == "sqlite":
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(project.folder / "upgraded.sqlite3")}
    else:
        database = servers.shared(kind).create_database(f"upgraded_{project.store}")
    project.use_database(database, migrate=False)
    return {
        "INSTALLED_APPS": ["django.contrib.auth", "django.contrib.contenttypes", "django_jobs"],
        "ROOT_URLCONF": None,
        "JOBS": project.settings["JOBS"] | {"MODULES": ["tests.upgrade.timetable"]},
    }


def output_of(process):
    assert process.wait() == 0, process.stdout + process.stderr
    return process.stdout


def fill(project, journal, release, settings):
    """Return the ids of the jobs, the chain and the batch, by label."""
    as_released = {"settings": settings, "cwd": release, "env": {"RUNS_THE_RELEASE": "1"}}
    ids = json.loads(output_of(project.python("-m", "tests.upgrade.fill", "before_the_worker", **as_released)))
    worker = project.worker("--processes", 1, **as_released)
    journal.wait_for("ran", len(RUN_BY_THE_RELEASE))
    journal.wait_for("failed", 3)
    journal.wait_for("released")
    assert worker.stop() == 0
    assert sorted(journal.labels()) == sorted(RUN_BY_THE_RELEASE)
    return ids | json.loads(output_of(project.python("-m", "tests.upgrade.fill", "after_the_worker", **as_released)))


@pytest.mark.every_driver
def test_everything_that_the_release_stored_runs_once(project, journal, release, small_project):
    def manage(*arguments):
        return output_of(project.manage(*arguments, settings=small_project))

    ids = fill(project, journal, release, small_project)

    manage("migrate")

    assert Ticket(ids["finished"]).result == VALUE
    assert FailedJob.objects.get(job_id=ids["failed"]).errors[0]["message"] == "Not yet."
    chain, batch = Batch.objects.get(pk=ids["chain"]), Batch.objects.get(pk=ids["batch"])
    assert chain.failed_jobs().count() == 1
    assert (batch.succeeded, batch.failed, batch.pending) == (1, 1, 1)

    # Today's dispatches meet the keys that the release stored.
    group = Group.objects.get()
    duplicate = unique.dispatch(group)
    assert duplicate.duplicate
    assert duplicate.id == ids["unique"]
    debounced.dispatch("replaced 3", "replaced")
    in_turn.dispatch("turn 4", group)

    manage("queue_retry", "all")
    worker = project.worker("--queue", "default,new", "--processes", 1, "--threads", 3, settings=small_project)
    expected = RUN_BY_THE_RELEASE + RUN_AFTER_THE_UPGRADE
    wait_until(lambda: set(expected) <= set(journal.labels()), timeout=60, message="every job to run")
    wait_until(lambda: not project.stats().ready, message="the skipped jobs to leave the queue")
    assert worker.stop() == 0

    labels = journal.labels()
    assert sorted(labels) == sorted(expected)
    assert [label for label in labels if label.startswith("turn")] == ["turn 1", "turn 2", "turn 3", "turn 4"]
    assert [label for label in labels if label.startswith("link")] == ["link 1", "link 2", "link 3"]
    assert not FailedJob.objects.exists()
    assert Ticket(ids["model"]).result == group
    assert Ticket(ids["encrypted"]).result == VALUE
    assert Ticket(ids["walk"]).status == "succeeded"
    assert Ticket(ids["built in"]).status == "succeeded"
    assert Ticket(ids["cancelled"]).status == "cancelled"
    assert Ticket(ids["tomorrow"]).status == "waiting"
    for flow in (chain, batch):
        flow.refresh_from_db()
        assert flow.finished
        assert flow.succeeded == 3
    [schedule] = json.loads(manage("schedule_list", "--json"))
    assert schedule["last_id"] == ids["scheduled"]
    assert schedule["last_status"] == "finished"
    assert not unique.dispatch(group).duplicate
