import importlib
from io import StringIO

import pytest
from django.core import checks
from django.core.management import call_command
from django.db import connection, transaction
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import F
from django.db.models.signals import post_delete, post_save

from django_jobs import Concurrency, signals
from django_jobs.contrib import decorator_order
from django_jobs.contrib.events import emit, listen, observe
from django_jobs.exceptions import InvalidJob, UnencodableArgument
from django_jobs.middleware import SkipIf
from django_jobs.models import FailedJob, Hold
from django_jobs.testing import fake
from tests.sample.factories import NoteFactory
from tests.sample.jobs.basic import nothing
from tests.sample.listeners import Inspector, Pinned, inspected
from tests.sample.models import Club, Note, Team

pytestmark = pytest.mark.stores("sqlite")


def test_each_queued_listener_gets_its_own_job_whatever_the_others_do(project, journal):
    emit(Pinned(NoteFactory(text="one"), "ada"))
    with pytest.raises(RuntimeError, match="inline"):
        emit(Pinned(NoteFactory(text="two"), "vandal"))
    emit("order.paid", total=3)
    with pytest.raises(UnencodableArgument, match=r"on_any_order.*basket"):
        emit("order.paid", total=4, basket=object())
    emit("orders")
    inspected.send(Inspector, verdict="fine", request=object())
    inspected.send(None, verdict="from another sender")
    with transaction.atomic():
        emit("order.lost")
        transaction.set_rollback(True)
    assert (journal.labels("inline"), journal.labels()) == (["ada", "vandal"], [])

    project.drain("--queue", "default,ledger")

    assert journal.labels() == [
        *("Pinned one", "Pinned two", "order.paid {'total': 3}", "True fine {}", "paid 3", "paid 4")
    ]
    assert [failed.name for failed in FailedJob.objects.all()] == ["tests.sample.listeners.broken_on_pin"] * 2


def test_an_observer_follows_rows_beyond_their_deletion(project, journal):
    Team.objects.create(name="red").save()
    Team(name="fixture").save_base(raw=True)
    Team.objects.create(name="blue", logo="blue.png", size=2)
    Team.objects.only("name").filter(name="blue").delete()
    green = Team.objects.create(name="green", logo="green.png")
    green.size = F("size") + 5
    green.save()
    green.delete()

    project.drain()

    assert journal.labels() == ["created red", "updated red", "deleted blue blue.png 2", "deleted green green.png 5"]
    assert not FailedJob.objects.exists()


def test_event_list_says_what_each_event_sets_off():
    call_command("event_list", stdout=(output := StringIO()))
    for text in (
        "order.paid\n  tests.sample.listeners.on_any_order  queued  ",
        "on_paid  queued on ledger  tests/sample/listeners.py:",
        "tests.sample.listeners.Pinned\n  tests.sample.listeners.inline_on_pin  inline",
        "django.db.models.signals.post_delete from tests.sample.models.Team\n  tests.sample.listeners.TeamObserver.del",
    ):
        assert text in output.getvalue()


@pytest.mark.parametrize(
    ("slip", "text"),
    [
        (lambda: listen(lambda event: None), "needs event classes"),
        (lambda: listen("a", tries=2)(lambda: None), "Add queued=True"),
        (lambda: listen(Inspector, queued=True)(lambda event: None), "must be a dataclass"),
        (lambda: listen(post_save, queued=True)(lambda request: None), "names 'request'"),
        (lambda: observe(Team)(Inspector), r"created\(\)"),
        (lambda: observe(Inspector), "needs a model"),
        (lambda: emit(Pinned), "an instance"),
        (lambda: inspected.send(Inspector), "needs 'verdict'"),
    ],
)
def test_slips_are_explained(slip, text):
    with pytest.raises(InvalidJob, match=text):
        slip()


@pytest.mark.parametrize("key", ["note", lambda note: note.pk])
def test_a_limit_has_one_key_for_a_row_before_and_after_its_deletion(project, no_new_listeners, key):
    @observe(Note, concurrency=Concurrency(1, key=key, name="index"))
    class Index:
        def created(self, note): ...
        def deleted(self, note): ...

    with fake() as queue:
        NoteFactory().delete()

        first, second = Hold.objects.values_list("key", flat=True)
        assert first == second
        queue.assert_dispatched(Index.created, times=1)


def test_a_failure_hook_and_an_assertion_see_the_values_of_the_signal(project, no_new_listeners):
    @listen(post_delete, sender=Note, queued=True, tries=1)
    def gone(sender, instance):
        raise ValueError

    seen, note = [], NoteFactory(text="last words")
    gone.on_failure(lambda error, sender, instance: seen.append((sender, instance.text)))

    with fake() as queue:
        Note.objects.get().delete()
        queue.assert_dispatched(gone.job(Note, note))
        queue.drain(raises=[ValueError])

    assert seen == [(Note, "last words")]


def test_a_listener_for_every_model_does_not_hear_migrations(project, no_new_listeners):
    heard = []
    listen(post_save)(lambda sender: heard.append(sender))

    MigrationRecorder(connection).record_applied("sample", "0999_later")
    MigrationRecorder(connection).record_unapplied("sample", "0999_later")
    NoteFactory()

    assert heard == [Note]


def test_an_observer_follows_a_subclass_that_has_its_own_table(project, no_new_listeners):
    heard = []

    @observe(Team, queued=False)
    class Watcher:
        def created(self, team):
            heard.append("created")

        def deleted(self, team):
            heard.append("deleted")

    Club.objects.create(name="chess").delete()

    assert heard == ["created", "deleted"]


@pytest.mark.parametrize("key", [lambda sender, instance: (sender, instance.pk), "sender", None])
def test_keys_and_middleware_see_the_values_of_the_signal(project, no_new_listeners, key):
    heard, is_draft = [], SkipIf(lambda instance: instance.text == "draft")

    @listen(post_delete, sender=Note, queued=True, concurrency=Concurrency(1, key=key), middleware=[is_draft])
    def gone(sender, instance):
        heard.append((sender, instance.text))

    with fake() as queue:
        NoteFactory(text="draft").delete()
        NoteFactory(text="final").delete()
        queue.drain()

    assert heard == [(Note, "final")]


def test_deleted_gets_the_row_of_a_bare_key_and_does_not_mind_a_row_that_was_gone(project, journal):
    Team.objects.bulk_create([Team(name="red", logo="red.png", size=2)])
    stale = Team.objects.only("name").get()

    assert (Team(name="red").delete()[0], stale.delete()[0]) == (1, 0)

    project.drain("--max-jobs", 1)
    assert journal.labels() == ["deleted red red.png 2"]


def test_queued_listeners_hear_of_jobs_but_not_of_each_others(db, no_new_listeners, jobs):
    heard = []

    @listen(signals.job_dispatched, queued=True)
    def on_dispatch(sender):
        heard.append(("dispatched", sender))

    @listen(signals.job_succeeded, queued=True)
    def on_success(sender):
        heard.append(("succeeded", sender))

    nothing.dispatch()
    jobs.drain()

    assert heard == [("dispatched", nothing), ("succeeded", nothing)]


def test_an_observer_of_two_models_has_one_set_of_options(project, no_new_listeners):
    @observe(Team, queue="index")
    @observe(Note, queue="index")
    class Index:
        def created(self, row): ...

    with fake() as queue:
        NoteFactory()
        Team.objects.create(name="chess")
        queue.assert_dispatched(Index.created, times=2, queue="index")
    with pytest.raises(InvalidJob, match="same options"):
        observe(Club, queue="clubs")(Index)


def test_a_function_runs_once_however_many_of_its_decorators_match(project, no_new_listeners):
    heard = []

    @listen("stacked.*")
    @listen("stacked.paid")
    @listen(post_save)
    @listen(post_save, sender=Note)
    @listen(post_save, sender=Note)
    def stacked(**values):
        heard.append(values.get("event", "saved"))

    emit("stacked.paid")
    NoteFactory()

    assert heard == ["stacked.paid", "saved"]


def test_an_observer_of_a_model_and_its_subclass_runs_once(project, no_new_listeners):
    heard = []

    @observe(Team, queued=False)
    @observe(Club, queued=False)
    class Watcher:
        def created(self, team):
            heard.append("created")

        def deleted(self, team):
            heard.append("deleted")

    Club.objects.create(name="chess").delete()

    assert heard == ["created", "deleted"]


def test_a_decorator_that_would_be_skipped_is_a_check_error(no_new_listeners, monkeypatch):
    monkeypatch.setattr(decorator_order, "_registered", [])
    monkeypatch.setattr("django_jobs.contrib.notifications.delivery.channels", {})
    importlib.import_module("tests.contrib.decorated_listeners")

    errors = [error.msg for error in checks.run_checks(tags=["django_jobs"]) if error.id == "django_jobs.E050"]

    skipped = [message.split()[0].rpartition(".")[2] for message in errors]
    assert skipped == ["SkippedObserver", "skipped_between", "skipped_channel", "skipped_inline", "skipped_queued"]
