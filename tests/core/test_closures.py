import json
import os
import pickle
import sys
import threading
from decimal import Decimal
from functools import partial

import pytest
from django.conf import settings as project_settings
from django.test import RequestFactory
from django.views.decorators.debug import sensitive_variables

from django_jobs import batch, chain, dispatch, dispatch_many, dispatch_sync, job
from django_jobs.core import closures
from django_jobs.core.closures import calls
from django_jobs.core.environment import Environment
from django_jobs.exceptions import InvalidJob, MissingModel, UnencodableArgument
from django_jobs.execution.runner import Runner
from django_jobs.models import FailedJob, QueuedJob
from django_jobs.operations.arguments import readable
from django_jobs.operations.audit import audit
from tests.sample.models import Note
from tests.support.journal import record

TOKEN = "a module's secret"
ran = []


@pytest.fixture(autouse=True)
def _fresh():
    ran.clear()


def note(value="bare", *more, **keywords):
    ran.append(value)
    return value, more, keywords


async def doubled(value):
    return 2 * value


@job
def declared(value):
    ran.append(value)


def run_stored(change=lambda stored: None):
    stored = json.loads(QueuedJob.objects.get().envelope)
    change(stored)
    return Runner("database", Environment()).run("default", json.dumps(stored))


def test_importable_functions_need_no_extra_and_closures_name_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cloudpickle", None)
    monkeypatch.delitem(sys.modules, "django_jobs.core.closures.pickling", raising=False)
    monkeypatch.delattr(closures, "pickling", raising=False)
    assert dispatch_sync(note) == ("bare", (), {})
    assert dispatch_sync(partial(note, Decimal("1.10"), {2}, a=(3,))) == (Decimal("1.10"), ({2},), {"a": (3,)})
    assert dispatch_sync(partial(max, 1, 2)) == 2
    assert dispatch_sync(partial(doubled, 2)) == 4
    with pytest.raises(InvalidJob, match="'closures' extra"):
        dispatch_sync(lambda: 1)


def test_closures_keep_their_variables_defaults_and_recursion():
    base = 1

    def factorial(n=5, *, scale=2):
        return scale * base if n == 0 else n * factorial(n - 1)

    assert dispatch_sync(factorial) == 240
    assert dispatch_sync(partial(factorial, 3)) == 12
    assert dispatch_sync(eval("lambda: n + 1", {"n": 4})) == 5  # As from a shell.


def test_calls_go_wherever_jobs_do(jobs, db):
    dispatch_many([note, partial(note, 1), lambda: note(2), partial(declared, 3)])
    dispatch(chain(partial(note, 4), batch([lambda: declared.dispatch(6)]), then=lambda: note(7)))
    jobs.drain()
    assert ran == ["bare", 1, 2, 3, 4, 6, 7]
    assert jobs.dispatched[0].name == f"call:{__name__}.note"
    assert jobs.dispatched[2].name.startswith(f"call:{__name__}.test_calls_go_wherever_jobs_do.<lambda>:")


def test_unique_tells_calls_apart_by_function_and_arguments(jobs, db):
    works = [partial(note, 1), partial(note, value=1), partial(note, 2), *[lambda n=n: n for n in (1, 1, 2)]]
    assert [dispatch(work, unique=True).duplicate for work in works] == [False, True, False, False, True, False]


def test_a_captured_model_is_read_afresh(db):
    row = Note.objects.create(text="old")
    rows = {"first": [row]}
    Note.objects.update(text="new")
    assert dispatch_sync(lambda: (row.text, rows["first"][0] is row)) == ("new", True)
    assert dispatch_sync(row.__str__) == "new"
    Note.objects.all().delete()
    with pytest.raises(MissingModel):
        dispatch_sync(lambda: row)
    assert dispatch_sync(lambda: row, delete_when_missing=True) is None


def test_globals_settings_and_the_environment_stay_out_of_the_payload(monkeypatch):
    monkeypatch.setenv("A_SECRET", "hunter2")
    conf, environment = project_settings, os.environ

    def work():
        return TOKEN, conf.SECRET_KEY, environment["A_SECRET"]

    pickled = calls.bind_call(work, (), {}).arguments[calls.FUNCTION]["pickle"]
    assert [secret for secret in work() if secret.encode() in pickled] == []
    assert dispatch_sync(work) == work()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Note.objects.all, "QuerySet, which would go stale"),
        (lambda: {"deep": [RequestFactory().get("/")]}, "WSGIRequest, which would put cookies"),
        (Note, "sample.Note that is unsaved"),
        (threading.Lock, "cannot be pickled"),
    ],
)
def test_what_cannot_travel_is_refused_by_name(make, message):
    fine, thing = 1, make()
    with pytest.raises(UnencodableArgument, match=f"variable 'thing' .*{message}"):
        dispatch_sync(lambda: (fine, thing))


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (doubled, "missing a required argument.*partial"),
        (lambda user: None, "missing a required argument"),
        (partial(note, object()), "the argument value is of type object"),
        (declared.dispatch, "a job's method"),
        (Note, "Expected a job"),
        (lambda: (yield), "generator"),
    ],
)
def test_slips_are_refused(slip, message):
    with pytest.raises(InvalidJob, match=message):
        dispatch_sync(slip)


@pytest.mark.parametrize("work", [partial(note, 1), lambda: note(1)])
@pytest.mark.parametrize(
    "change",
    [
        lambda stored: stored["args"].update(value=2),
        lambda stored: stored["args"].update({"$function": "colorsys:rgb_to_hsv"}),
        lambda stored: stored["args"].update({"$signature": ["\ud800"]}),
        lambda stored: stored["args"].pop("$signature"),
        lambda stored: stored.update(job="call:another"),
    ],
)
def test_a_changed_call_loads_nothing(work, change, db, settings, monkeypatch):
    settings.JOBS = {"UNKNOWN_JOB_WAIT": 0}
    dispatch(work)
    monkeypatch.setattr(calls, "find_by_path", pytest.fail)
    monkeypatch.setattr(calls, "_pickling", pytest.fail)
    assert run_stored(change).ending == "failed"
    assert "was changed after its dispatch" in FailedJob.objects.get().exception


def test_an_old_key_works_only_as_a_fallback_and_the_check_unpickles_nothing(db, settings, monkeypatch):
    dispatch(lambda: note(1))
    old, settings.SECRET_KEY = settings.SECRET_KEY, "new"
    with monkeypatch.context() as patch:
        patch.setattr(closures.pickling, "loads", partial(pickle.loads, b""))
        [problem] = audit().problems
        assert "SECRET_KEY_FALLBACKS" in problem.reason
        settings.SECRET_KEY_FALLBACKS = [old]
        assert not audit().problems
    assert (run_stored().ending, ran) == ("done", [1])


def test_the_admin_shows_a_closures_models_and_not_its_variables(db):
    row, password = Note.objects.create(), "hunter2"
    dispatch(lambda: (row, password))
    text = str(readable(json.loads(QueuedJob.objects.get().envelope)["args"]))
    assert f"<sample.note {row.pk}>" in text
    assert password not in text


def test_another_pythons_closure_fails_and_can_be_retried(db, monkeypatch):
    dispatch(lambda: note(1))
    with monkeypatch.context() as patch:
        patch.setattr(calls, "_PYTHON", "cpython 3.99")
        assert run_stored().ending == "failed"
    QueuedJob.objects.all().delete()
    assert "this is cpython 3.99" in FailedJob.objects.get().exception
    FailedJob.objects.get().retry()
    assert (run_stored().ending, ran) == ("done", [1])


@pytest.mark.stores("sqlite")
def test_a_worker_runs_calls_and_prints_their_names(project, journal):
    row = Note.objects.create(text="closure")
    dispatch(partial(record, "ran", label="partial"))
    dispatch(lambda: record("ran", label=row.text), encrypt=True)
    output = project.drain().stdout
    assert journal.labels() == ["partial", "closure"]
    assert "call:tests.support.journal.record" in output
    assert "prints_their_names.<lambda>:" in output


def test_a_secret_that_a_closure_gets_by_position_is_masked(db):
    call = partial(lambda user, password: (user, password), "ada", "hunter2")
    dispatch(call)

    shown = str(readable(json.loads(QueuedJob.objects.get().envelope)["args"]))

    assert "ada" in shown
    assert "hunter2" not in shown
    assert dispatch_sync(call) == ("ada", "hunter2")


def test_functions_that_share_a_variable_still_share_it():
    total = 0

    def count_down(number):
        nonlocal total
        total += number
        return number and step(number)

    def step(number):
        return count_down(number - 1)

    assert (dispatch_sync(lambda: (count_down(3), total)), total) == ((0, 6), 0)


@sensitive_variables()
def sign_in(user, password): ...


def test_values_that_a_decorator_leaves_unnamed_are_masked(db):
    dispatch(partial(sign_in, "bob", "hunter2"))
    stored = json.loads(QueuedJob.objects.get().envelope)
    assert "hunter2" not in str(readable(stored["args"], stored["job"]))


def run_tool(extra_args): ...


def test_a_named_argument_that_merely_ends_in_args_is_shown(db):
    dispatch(partial(run_tool, extra_args="--fast"))
    assert ("extra_args", "'--fast'") in readable(json.loads(QueuedJob.objects.get().envelope)["args"])
