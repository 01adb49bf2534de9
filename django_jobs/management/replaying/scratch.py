"""Moves this app's tables to a temporary database, so that a replay cannot change any real job, key, flow or step."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from django.apps import apps
from django.conf import settings
from django.db import DatabaseError, connections
from django.db.utils import ConnectionHandler
from django.test.utils import override_settings

from django_jobs.exceptions import JobsError
from django_jobs.lifecycle import records
from django_jobs.models import Batch, WorkflowStep
from django_jobs.operations.exports import Export

ALIAS = "django_jobs_replay"
Kind, State = WorkflowStep.Kind, WorkflowStep.State


@contextmanager
def scratch_database() -> Iterator[None]:
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(prefix="django-jobs-", ignore_cleanup_errors=True))
        database = {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": Path(folder, "replay.sqlite3"),
            "OPTIONS": {"init_command": "PRAGMA synchronous = OFF"},
        }
        connections.settings[ALIAS] = ConnectionHandler({"default": database}).settings["default"]
        stack.callback(connections.settings.pop, ALIAS)
        stack.callback(connections.__delitem__, ALIAS)
        stack.callback(connections[ALIAS].close)
        with connections[ALIAS].schema_editor() as editor:
            for model in apps.get_app_config("django_jobs").get_models():
                if model._meta.managed and not model._meta.proxy:
                    editor.create_model(model)
        with override_settings(JOBS={**getattr(settings, "JOBS", {}), "DATABASE": ALIAS}):
            yield


def load(export: Export, connection: str) -> None:
    """Fill the temporary database, as it was while the job ran."""
    stored = export.stored
    headers = stored.get("features", {})
    try:
        for model, rows in groupby(export.rows, lambda row: row._meta.model):
            model.objects.bulk_create(rows)
    except DatabaseError as error:
        raise JobsError(f"The export's rows are damaged ({error}). Export the job again.") from None
    if headers:
        records.insert_running(stored, connection, export.queue)
    place = headers.get("flow", {})
    if "member" in place or "chain" in place:  # The job's own end may have ended its flow.
        Batch.objects.filter(id__in=filter(None, place.values())).update(finished_at=None, cancelled_at=None)
    if "undoes" not in headers.get("workflow", {}):
        steps = WorkflowStep.objects.all()
        # A step that was undone after the failure must not run again: it may charge a card.
        steps.filter(state=State.UNDONE).update(state=State.SUCCEEDED)
        steps.filter(kind=Kind.UNDO).delete()
        steps.filter(kind=Kind.STEP, state=State.FAILED).update(state=State.RETRYABLE)
        steps.filter(state=State.CANCELLED).update(state=State.WAITING)
