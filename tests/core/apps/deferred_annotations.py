"""For Python 3.14. Each annotation here names a class that does not exist at run time."""

from dataclasses import dataclass
from functools import partial, wraps
from typing import TYPE_CHECKING, ClassVar

from django.dispatch import Signal
from django.tasks import task

from django_jobs import Concurrency, Job, Unique, dispatch, job
from django_jobs.contrib.events import listen
from django_jobs.contrib.notifications import Notification, notify
from django_jobs.middleware import SkipIf
from tests.sample.models import Note
from tests.support.journal import record

if TYPE_CHECKING:
    from shop.types import Label


def decorated(function):
    @wraps(function)
    def wrapper(*args: Label, **kwargs: Label) -> Label:
        return function(*args, **kwargs)

    return wrapper


def key(label: Label) -> Label:
    return label


def is_empty(label: Label) -> Label:
    return not label


def middleware(job: Label, call_next: Label) -> Label:
    return call_next()


def plain(label: Label) -> Label:
    record("ran", label=label)


@job(unique=Unique(key=key), concurrency=Concurrency(1, key=key), middleware=[middleware, SkipIf(is_empty)])
@decorated
def function(label: Label | None) -> list[Label]:
    plain(label)


@job(tries=1)
def fails(label: Label):
    raise ValueError


@fails.on_failure
def hook(error: Label, label: Label):
    plain(label)


@dataclass
class Parcel:
    label: Label


class Ship(Job):
    parcel: Parcel
    label: Label = "class"
    carrier: ClassVar[Label] = None

    def handle(self) -> Label:
        plain(self.label)
        plain(self.parcel.label)

    def failed(self, error: Label) -> Label: ...


@task
def django_task(label: Label) -> Label:
    plain(label)


shipped = Signal()


@listen(shipped, queued=True, unique=Unique(key="label"))
def listener(label: Label) -> Label:
    plain(label)


class Shipped(Notification):
    label: Label

    def to_mail(self, recipient: Label) -> Label:
        plain(self.label)


def dispatch_all():
    def closure(label: Label = "closure") -> Label:
        plain(label)

    function.dispatch("function")
    fails.dispatch("hook")
    Ship.dispatch(Parcel("dataclass"))
    dispatch(partial(plain, "partial"))
    dispatch(closure)
    django_task.enqueue("task")
    shipped.send(None, label="listener")
    notify(Note.objects.create(), Shipped("notification"))
