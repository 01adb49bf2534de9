"""Since Python 3.14, an annotation may name a class that is imported only for type checkers."""

import sys
from typing import TYPE_CHECKING

import pytest
from django.db.models.signals import post_save

from django_jobs import Concurrency
from django_jobs.contrib.events import listen, observe
from django_jobs.contrib.notifications import Notification, notify
from django_jobs.contrib.notifications.models import StoredNotification
from tests.sample.factories import NoteFactory, UserFactory
from tests.sample.models import Note

if TYPE_CHECKING:
    from django.db.models import Model

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are deferred since Python 3.14")


def test_listeners_and_observers(db, no_new_listeners, jobs):
    ran = []

    @listen(post_save, sender=Note, queued=True, concurrency=Concurrency(1, key="instance"))
    def listener(instance: Model):
        ran.append("listener")

    @observe(Note)
    class Observer:
        def created(self, note: Model):
            ran.append("observer")

    NoteFactory()
    jobs.drain()

    assert sorted(ran) == ["listener", "observer"]


def test_notifications(db, jobs):
    class Noted(Notification):
        note: Model

        def to_database(self, recipient: Model):
            return self.note.text

    notify(UserFactory(), Noted(NoteFactory(text="hello")))
    jobs.drain()

    assert StoredNotification.objects.get().data == "hello"


def test_tasks(db, jobs, settings):
    from django_jobs.contrib.tasks.api import base

    settings.TASKS = {"default": {"BACKEND": "django_jobs.contrib.tasks.JobsBackend"}}

    def double(number: Model):
        return number * 2

    double.__qualname__ = "double"  # Django takes only functions at a module's top level.
    result = base.task(double).enqueue(2)
    jobs.drain()
    result.refresh()

    assert result.return_value == 4
