from collections import namedtuple
from contextlib import suppress
from operator import attrgetter
from types import SimpleNamespace
from uuid import uuid4

import pytest

from django_jobs import Fail, Release, current_job, dispatch_sync, job
from django_jobs.core.attempt import Attempt
from django_jobs.core.environment import Environment
from django_jobs.exceptions import InvalidJob
from django_jobs.features.checkpoints import walking
from django_jobs.models import FailedJob
from tests.sample.factories import NoteFactory
from tests.sample.jobs.limited import walks, walks_nested, walks_notes, walks_what_is_left
from tests.sample.models import Note

Reading = namedtuple("Reading", "id nonce")


@pytest.fixture
def checkpoints_each_item(monkeypatch, settings):
    monkeypatch.setattr(walking, "CHECKPOINT_EVERY", -1)
    monkeypatch.setattr(walking, "PAGE", 2)
    settings.JOBS = {"DEFAULT": "sync"}


@pytest.mark.stores("sqlite", "postgresql")
def test_a_walk_carries_on_after_a_timeout_and_a_crash(project, journal):
    walks.options(timeout=4).dispatch("timeout", trouble="hang")
    walks.options(timeout=6, tries=1).dispatch("long", 130, 0.05)
    walks.dispatch("crash", 10, 0.2, "crash")
    project.drain("--processes", 3)

    assert (journal.labels("timeout"), journal.labels("long")) == (list(range(10)), list(range(130)))
    assert set(journal.labels("crash")) == set(range(10))
    assert journal.labels("crash").count(0) == 1
    assert not FailedJob.objects.exists()


@pytest.mark.stores("redis")
def test_a_walk_makes_way_for_a_deploy(project, journal):
    walks.options(tries=1).dispatch("item", 100, trouble="wait for the stop")
    worker = project.worker()
    journal.wait_for("trouble")
    assert worker.stop() == 0
    assert len(journal.entries("item")) == 99
    project.drain()
    assert journal.labels("item") == list(range(100))


@pytest.mark.django_db(databases=["default", "other"])
@pytest.mark.parametrize(("alias", "atomic"), [(None, False), (None, True), ("default", False), ("other", False)])
def test_a_checkpoint_rolls_back_with_its_work(checkpoints_each_item, alias, atomic):
    Note.objects.using(alias).bulk_create(Note() for _ in range(5))
    walks_notes.options(atomic=atomic).dispatch(alias)
    assert [note.count for note in Note.objects.using(alias)] == [1] * 5


def test_a_walk_may_delete_its_rows(db, checkpoints_each_item):
    NoteFactory.create_batch(5)
    walks_notes.dispatch(deletes=True)
    assert not Note.objects.exists()


def test_a_list_that_has_shifted_starts_again(db, checkpoints_each_item):
    NoteFactory.create_batch(6, count=0)
    walks_what_is_left.dispatch()
    assert [note.count for note in Note.objects.all()] == [1] * 6


def test_paths_that_a_walk_removes_are_all_visited(db, jobs, tmp_path):
    @job
    def tidy():
        for count, [path] in enumerate(current_job().walk([(path,) for path in sorted(tmp_path.iterdir())])):
            if count == 1:
                raise Release
            path.unlink()

    for number in range(walking.MOST_RESTARTS + 5):
        (tmp_path / str(number)).touch()
    tidy.dispatch()
    jobs.drain(wait=True)

    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("make", "problem"),
    [(lambda n: SimpleNamespace(id=n), "needs key="), (lambda n: Reading(n, uuid4()), "started again 25 times")],
)
def test_items_that_cannot_be_found_again_need_a_key(db, jobs, make, problem):
    seen = []

    @job
    def visit(has_key):
        for count, item in enumerate(
            current_job().walk(map(make, range(3)), key=attrgetter("id") if has_key else None)
        ):
            if count == 1:
                raise Release
            seen.append(item.id)

    visit.dispatch(True)
    jobs.drain(wait=True)
    assert seen == [0, 1, 2]

    visit.dispatch(False)
    jobs.drain(wait=True, raises=Fail)
    assert problem in FailedJob.objects.get().exception


def test_nested_walks_never_share_a_checkpoint(db, checkpoints_each_item, journal):
    walks_nested.dispatch()
    assert journal.labels() == ["a1", "a2", "b1", "b2"]
    with pytest.raises(InvalidJob, match="own name"):
        dispatch_sync(walks_nested.job(named=False))


def test_what_has_no_stable_order_is_refused():
    notes = Note.objects.all()
    for items in ({1}, notes[:5], notes.order_by("text"), notes.reverse(), notes.values(), notes.union(notes)):
        with pytest.raises(InvalidJob, match="walk"):
            Attempt({"id": "a"}, "", "", Environment()).walk(items)


def test_a_key_for_a_queryset_is_refused():
    with pytest.raises(InvalidJob, match="Remove key="):
        Attempt({"id": "a"}, "", "", Environment()).walk(Note.objects.all(), key=attrgetter("text"))


def test_a_job_that_catches_its_walks_release_skips_no_item(jobs, db, monkeypatch):
    monkeypatch.setattr(walking, "_YIELD_AT", -1)  # It makes way after each item.
    seen = []

    @job
    def visit():
        with suppress(Exception):
            for shop in current_job().walk("ab"):
                with suppress(Exception):
                    for order in current_job().walk(range(3), name=shop):
                        seen.append(f"{shop}{order}")

    visit.dispatch()
    jobs.drain()

    assert seen == ["a0", "a1", "a2", "b0", "b1", "b2"]


def swallow_errors(job, call_next):
    with suppress(Exception):
        call_next()


@pytest.mark.parametrize("middleware", [[], [swallow_errors]], ids=["as it is", "swallowed"])
def test_a_walks_release_outlasts_being_wrapped(jobs, db, monkeypatch, middleware):
    monkeypatch.setattr(walking, "_YIELD_AT", -1)
    seen = []

    @job(middleware=middleware, tries=1)
    def visit():
        try:
            seen.extend(current_job().walk("abc"))
        except Exception as error:
            raise ValueError from error

    visit.dispatch()
    jobs.drain()

    assert seen == ["a", "b", "c"]
