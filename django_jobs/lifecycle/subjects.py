"""Finds the model instances among stored arguments, and indexes failed and tracked jobs by them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import islice
from typing import Any, NamedTuple

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import router
from django.db.models import Model

from django_jobs.core import codec, envelope
from django_jobs.core.limits import base_model
from django_jobs.db.access import store_now
from django_jobs.exceptions import JobsError
from django_jobs.models import JobSubject

MOST_FOR_A_JOB = 100
KEPT_FOR = 7 * 86400  # After this, a row is deleted once its job has been.


class Subject(NamedTuple):
    model: type[Model]
    key: Any
    alias: str
    stored: Any = None  # The reference as it is stored in the envelope.

    @classmethod
    def of(cls, instance: Model) -> "Subject":
        return cls(type(instance), instance.pk, router.db_for_write(type(instance), instance=instance))

    @property
    def digest(self) -> str:
        table = self.model._meta.db_table  # A proxy's instance is the same row.
        return sha256(f"{self.alias} {table} {self.key}".encode(errors="replace")).hexdigest()[:32]

    @property
    def related_digests(self) -> set[str]:
        """The digests of the same row in the tables of its multi-table parents and children."""
        base = base_model(self.model)
        return {self._replace(model=model).digest for model in apps.get_models() if base_model(model) is base}


def subjects_in(value: Any) -> Iterator[Subject]:
    """Yield the model instances in stored arguments. It makes no query, and skips what is damaged."""
    pending = [value]
    while pending:
        match pending.pop():
            case {"$": ["model", str(label), key, str(alias)]} as stored:
                with suppress(LookupError, ValueError, TypeError, ArithmeticError, ValidationError, JobsError):
                    yield _subject(label, key, alias)._replace(stored=stored)
            case dict(members):
                pending += reversed(members.values())
            case list(items):
                pending += reversed(items)


def _subject(label: str, key: Any, alias: str) -> Subject:
    model = apps.get_model(label)
    match key:
        case {"$": ["uuid" | "decimal" | "date" | "datetime" | "int", *_]}:
            key = codec.decode_named({"key": key}, rows=False)["key"]
        case dict() | list():
            raise ValueError("Decoding this key could import code.")
    return Subject(model, model._meta.pk.to_python(key), alias)


def index_subjects(jobs: Iterable[tuple[str, str]]) -> None:
    """Index jobs by their model arguments. Each job is a pair of its id and its envelope."""
    pairs = {(subject.digest, job_id) for job_id, body in jobs if '["model",' in body for subject in _of_job(body)}
    if pairs:
        prune_at = store_now(KEPT_FOR)
        rows = [JobSubject(subject=subject, job_id=job_id, prune_at=prune_at) for subject, job_id in sorted(pairs)]
        JobSubject.objects.bulk_create(rows, batch_size=500, ignore_conflicts=True)


def _of_job(body: str) -> list[Subject]:
    try:
        return list(islice(subjects_in(envelope.loads(body)["args"]), MOST_FOR_A_JOB))
    except JobsError:
        return []
