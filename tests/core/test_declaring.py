import asyncio
import functools
import importlib
import threading
from contextlib import contextmanager
from dataclasses import InitVar, dataclass, field
from typing import ClassVar

import pytest
from django.db import transaction

from django_jobs import Job, batch, chain, current_job, dispatch, dispatch_many, dispatch_sync, job
from django_jobs.core import registry
from django_jobs.core.limits import selector
from django_jobs.exceptions import InvalidJob, InvalidOption, NoCurrentJob, UnknownJob
from tests.sample.factories import NoteFactory
from tests.sample.jobs.arguments import echo
from tests.sample.models import Note


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_by_name", dict(registry._by_name))


class Greet(Job, tries=5, queue="greetings", name="greet", aliases=["hello"]):
    name: str
    language: str = "es"
    tags: list = field(default_factory=list)

    def handle(self):
        return self.name, self.language, self.tags


def wrapped(function):
    @functools.wraps(function)
    def wrapper(first, *args, **kwargs):
        return function(first, *args, **kwargs)

    return wrapper


def test_a_class_job_has_fields_like_a_dataclass_and_hides_them_from_logs():
    assert dispatch_sync(Greet("Ana")) == ("Ana", "es", [])
    assert Greet("Ana") == Greet(name="Ana", language="es") != Greet("Bo")
    assert "Ana" not in repr(Greet("Ana")) + repr(echo.job("Ana"))


def test_a_subclass_inherits_fields_and_options_but_not_the_name():
    class Shout(Greet, tries=1):
        language: str = "fr"

    assert dispatch_sync(Shout("Ana")) == ("Ana", "fr", [])
    assert Shout._meta.options == {"tries": 1, "queue": "greetings"}
    assert registry.find("greet") is registry.find("hello") is Greet._meta


def test_options_come_from_every_parent_and_middleware_only_once():
    class Base(Job, tries=2, middleware=[print]): ...

    class Mailing(Base, queue="mail"): ...

    class Patient(Base, tries=9, queue="slow", middleware=[repr]): ...

    class Both(Mailing, Patient): ...

    assert Both._meta.options == {"tries": 9, "queue": "mail", "middleware": (print, repr)}


def test_an_option_on_a_plain_mixin_is_refused_instead_of_ignored():
    class Client:
        timeout, connection = 5, None

        def delay(self): ...

    with pytest.raises(InvalidJob, match=r"class Client\(Job, timeout=...\)"):

        class Slip(Client, Job): ...

    class Fetch(Client, Job):
        timeout: int = field(default=5)

    class Refetch(Fetch): ...

    assert Refetch().timeout == 5


def test_construction_does_not_change_a_field_twice():
    class Store(Job):
        path: str
        tags: list

        def __post_init__(self):
            self.path = f"media/{self.path}"
            self.tags.append("stored")

        def handle(self):
            return self.path, self.tags

    class Move(Store):
        def __init__(self, path, tags):
            self.path, self.tags = f"old/{path}", tags

    assert dispatch_sync(Store("a", [])) == ("media/a", ["stored"])
    assert dispatch_sync(Move("a", [])) == ("old/a", [])


def test_a_worker_derives_other_attributes_from_the_stored_fields():
    class Charge(Job):
        amount: int
        unit: str

        def __post_init__(self):
            self.unit, self.fee = self.unit.lower(), self.amount // 10

        def handle(self):
            return self.amount, self.unit, self.fee

    assert dispatch_sync(Charge(500, "Cents")) == (500, "cents", 50)


def test_a_field_may_have_an_options_name_if_it_does_not_read_as_the_option():
    class Assign(Job):
        queue: str
        name: str = "Ana"
        priority: str = "high"
        tries: int = field(default=1)

    class Reassign(Assign): ...

    assert Reassign("desk") == Reassign("desk", "Ana", "high", 1)
    assert Reassign._meta.options == {}


def test_a_typed_option_in_a_dataclass_mixin_is_refused():
    @dataclass
    class Once:
        tries: int = 1

    with pytest.raises(InvalidJob, match=r"class Once\(Job, tries=...\)"):

        class Slip(Once, Job): ...


def test_retry_on_with_one_try_is_refused():
    with pytest.raises(InvalidOption, match="tries=2 for one retry"):
        job(lambda: None, tries=1, retry_on=OSError)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"tries": 1}, r"class Slip\(Job, tries=...\)"),
        ({"tries": 1, "__annotations__": {"tries": ClassVar[int]}}, "class keywords"),
        ({"tries": 1, "__annotations__": {"tries": int}}, r"class Slip\(Job, tries=...\)"),
        ({"queue": "mail", "__annotations__": {"queue": "str"}}, r"field\(default="),
        ({"timeout": None, "__annotations__": {"timeout": int | None}}, "class keywords"),
        ({"backoff": [1, 5], "__annotations__": {"backoff": list}}, "class keywords"),
        ({"backoff": lambda self: 1}, "class keywords"),
        ({"Meta": type("Meta", (), {"queue": "mail"})}, "in a Meta class"),
        ({"__annotations__": {"options": dict}, "options": None}, "Rename the field"),
        ({"__init__": lambda self, user: None}, "not fields"),
        ({"__annotations__": {"seed": InitVar[int]}, "seed": 1}, "not fields"),
        ({"handle": lambda self, user: None}, r"def handle\(self\)"),
        ({"handle": lambda self: (yield)}, "generator"),
        ({"failed": lambda self: None}, r"def failed\(self, error\)"),
        ({"on_failure": lambda self, error: None}, r"Name it failed\("),
        ({"language": "fr"}, "without a type"),
    ],
)
def test_a_slip_in_a_class_body_names_its_fix(body, message):
    with pytest.raises(InvalidJob, match=message):
        type("Slip", (Greet,), body)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda: Greet("Ana").dispatch(), "belongs to the class"),
        (lambda: Greet("Ana").options(tries=1), "belongs to the class"),
        (lambda: Greet.dispatch("Ana", delay=5), r"\.options\(delay="),
        (lambda: Greet.dispatch(), "missing a required argument: 'name'"),
        (lambda: echo.dispatch(1, delay=5), r"\.options\(delay="),
        (lambda: echo.dispatch(1, 2), "too many"),
        (lambda: echo.dispatch(1, value=2), "multiple values"),
        (lambda: dispatch(Greet), r"Greet\(\.\.\.\)"),
        (lambda: dispatch(echo), r"echo\.job\(\.\.\.\)"),
        (lambda: dispatch(echo(None)), "runs it at once"),
        (lambda: dispatch_many(echo.job()), "For one job"),
        (lambda: dispatch([echo.job(1)]), "dispatch_many"),
        (lambda: dispatch(echo.job(n) for n in (1, 2)), "dispatch_many"),
        (lambda: dispatch(type("Idle", (Job,), {})()), "no handle"),
        (lambda: job("mail"), "by keyword"),
        (lambda: job(Greet), "inherit from Job"),
        (lambda: job(lambda: (yield)), "generator"),
        (lambda: job(lambda: None, name="hello"), "both use the name 'hello'"),
        (lambda: echo.on_failure(lambda: None), "must take the error"),
        (lambda: echo.on_failure(lambda *args: None), "must take the error"),
        (lambda: echo.on_failure(lambda error, other: None), "must take the error"),
    ],
)
def test_a_slip_in_a_call_names_its_fix(slip, message):
    with pytest.raises(InvalidJob, match=message):
        slip()


def test_another_queues_verb_points_to_dispatch():
    with pytest.raises(AttributeError, match=r"\.dispatch"):
        echo.delay(1)


@pytest.mark.parametrize(
    ("ready", "fix"), [(echo.job(1), "my_function.job"), (batch([echo.job(1)]), "batch"), (chain(echo.job(1)), "chain")]
)
def test_dispatch_as_a_method_of_what_is_ready_points_to_the_function(ready, fix):
    with pytest.raises(AttributeError, match=rf"Write dispatch\({fix}"):
        ready.dispatch()


def test_a_missing_job_points_to_installed_apps():
    with pytest.raises(UnknownJob, match="INSTALLED_APPS"):
        registry.find("shop.jobs.send_welcome")


def test_an_unknown_class_keyword_is_refused():
    with pytest.raises(InvalidOption, match="Did you mean 'tries'"):
        type("Slip", (Job,), {}, max_retries=1)


def test_a_job_whose_name_was_taken_is_refused_instead_of_running_the_other():
    def make(answer, **options):
        return job(lambda: answer, **options)

    first = make(1)
    assert dispatch_sync(first.job()) == 1
    second = make(2)

    with pytest.raises(InvalidJob, match="would run in place of this one"):
        dispatch_sync(first.job())
    assert dispatch_sync(second.job()) == 2
    assert [dispatch_sync(each.job()) for each in (make(3, name="three"), make(4, name="four"))] == [3, 4]


@pytest.mark.parametrize("decorate", [lambda function: function, wrapped])
@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [
        (lambda a, b=2, c=3: (a, b, c), (1,), {"c": 4}),
        (lambda a, b=2, /, *, c: (a, b, c), (1,), {"c": 4}),
        (lambda a, *rest, **more: (a, rest, more), (1, 2, [3]), {"rest": 4, "$": 5}),
        (lambda a, /, **more: (a, more), (1,), {"a": 2}),
        (lambda a, self, job, delay: (a, self, job, delay), (1,), {"self": 2, "job": 3, "delay": 4}),
    ],
)
def test_a_function_gets_the_call_that_was_dispatched(function, args, kwargs, decorate):
    declared = job(decorate(function))

    assert dispatch_sync(declared.job(*args, **kwargs)) == declared(*args, **kwargs) == function(*args, **kwargs)


def test_async_handlers_are_awaited_even_behind_a_plain_decorator():
    async def double(number):
        await asyncio.sleep(0)
        return number * 2, current_job().attempt

    class Double(Job):
        number: int

        async def handle(self):
            return await double(self.number)

    jobs = [job(double, name="a").job(2), job(wrapped(double), name="b").job(2), Double(2)]
    assert [dispatch_sync(each) for each in jobs] == [(4, 1)] * 3


def test_a_failure_hook_gets_the_error_and_the_arguments_that_it_names():
    seen = []

    @job
    def divide(top, bottom=0):
        return top / bottom

    @divide.on_failure
    async def report(bottom, problem):
        seen.append((bottom, type(problem)))

    with pytest.raises(ZeroDivisionError):
        dispatch_sync(divide.job(1))
    assert seen == [(0, ZeroDivisionError)]


def test_stored_arguments_that_no_longer_fit_are_named():
    with pytest.raises(UnknownJob, match="needs 'name' and takes no 'user'"):
        Greet._meta.require_fit({"user": 1})


def test_there_is_no_current_job_outside_one():
    dispatch_sync(echo.job())
    with pytest.raises(NoCurrentJob):
        current_job()


def test_a_class_explains_that_it_has_no_job_method_and_may_have_such_a_field():
    class Apply(Job):
        job: str
        note: str

        def handle(self): ...

    with pytest.raises(AttributeError, match=r"write Apply\(\.\.\.\)"):
        Apply.job("a", "b")
    assert Apply("a", "b").job == "a"


def test_options_can_be_added_to():
    @job
    def ping(): ...

    first = ping.options(tries=1, queue="a")
    assert first.options(tries=2).job().options == {"tries": 2, "queue": "a"}
    assert first.job().options["tries"] == 1


def telling_the_shape(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return args, kwargs, function(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize(
    ("args", "kwargs"), [((1,), {}), ((), {"tenant": 1}), ((1,), {"client": 2, "more": 3}), ((1, 2, 3), {"more": 4})]
)
def test_a_decorator_sees_a_dispatch_as_it_sees_a_plain_call(args, kwargs):
    @job
    @telling_the_shape
    def report(tenant, client=None, *rest, **others):
        return tenant, client, rest, others

    assert dispatch_sync(report.job(*args, **kwargs)) == report(*args, **kwargs)


def test_decorators_hide_no_slip():
    @job
    @wrapped
    def lazy(value):
        yield value

    with pytest.raises(InvalidJob, match="Remove the yield"):
        dispatch_sync(lazy.job(1))
    with pytest.raises(InvalidJob, match="Put @job first"):
        dispatch_sync(functools.partial(wrapped(echo), 1))


@pytest.mark.django_db
def test_a_queued_job_outlasts_the_removal_of_its_decorator(jobs):
    def report(tenant):
        return tenant

    decorated = job(telling_the_shape(report), track="full")
    ticket = decorated.dispatch(tenant=1)
    job(report)
    jobs.drain()

    assert (ticket.result, ticket.history.job.arguments) == (1, {"tenant": 1})


@pytest.mark.parametrize(
    ("flag", "error", "text"), [("slots", InvalidJob, "its options"), ("frozen", TypeError, "frozen")]
)
def test_a_dataclass_decorator_that_would_break_a_job_is_refused_at_import(flag, error, text):
    class Pay(Job, atomic=True):
        amount: int

    with pytest.raises(error, match=text):
        dataclass(**{flag: True})(Pay)


def test_a_mixins_failure_hook_must_come_before_job():
    class Alerts:
        def failed(self, error): ...

    assert type("Early", (Alerts, Job), {})._meta.failure_hook() is Alerts.failed
    with pytest.raises(InvalidJob, match="Put Alerts first"):
        type("Late", (Job, Alerts), {})


def test_a_second_failure_hook_is_refused():
    @job
    def publish(): ...

    @publish.on_failure
    def alert(error): ...

    def tidy(error): ...

    with pytest.raises(InvalidJob, match="Call tidy from there"):
        publish.on_failure(tidy)


def test_a_method_is_no_job_unless_it_is_static():
    class Service:
        def sync(self, force=False): ...

        @staticmethod
        @job
        def double(number):
            return 2 * number

    assert dispatch_sync(Service().double.job(2)) == 4
    with pytest.raises(InvalidJob, match="is a method"):
        job(Service.sync)


def test_only_a_reload_may_declare_a_name_again(tmp_path, monkeypatch, jobs):
    source = "from django_jobs import job\nall = []\nfor _ in 'ab':\n    @job\n    def pull(): ...\n    all += [pull]"
    (tmp_path / "looped_jobs.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("looped_jobs")
    first, last = module.all

    importlib.reload(module)

    last.dispatch()
    with pytest.raises(InvalidJob, match="A later job took the name"):
        first.dispatch()


@contextmanager
def timed(job, call_next):
    yield


@pytest.mark.parametrize("middleware", [transaction.atomic, timed])
def test_a_context_manager_is_no_middleware(middleware):
    with pytest.raises(InvalidOption, match="context manager"):
        echo.options(middleware=[middleware])


def test_async_middleware_runs_its_job_behind_a_decorator_and_with_no_await():
    @wrapped
    async def decorated(job, call_next):
        return await call_next()

    async def forgetful(job, call_next):
        return call_next()

    @job(middleware=[decorated, forgetful])
    def answer():
        return 42

    assert dispatch_sync(answer.job()) == 42


def test_a_key_function_keeps_the_defaults_that_are_no_arguments():
    select = selector(lambda order, *, region="eu": (order, region), ["order", "amount"], "pay")
    assert select({"order": 1, "amount": 10}) == (1, "eu")
    with pytest.raises(InvalidOption, match="unclear whether the function's 'region'"):
        selector(lambda order, region="eu": (order, region), ["order", "amount"], "pay")


def test_an_assertion_refuses_a_predicate(jobs):
    with pytest.raises(InvalidJob, match="not a predicate"):
        jobs.assert_not_dispatched(lambda job: True)


def test_construction_does_not_copy_a_model(db):
    class Mailout(Job):
        emails: list
        note: Note

        def __post_init__(self):
            self.emails = sorted(set(self.emails), key=self.emails.index, reverse=True)
            self.count = len(self.emails)

        def handle(self):
            return self.emails, self.count

    note = NoteFactory()
    note.lock = threading.Lock()
    assert dispatch_sync(Mailout(["a", "b", "a"], note)) == (["b", "a"], 2)
