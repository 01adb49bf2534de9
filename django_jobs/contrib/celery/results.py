"""The result backend django-jobs://, for a project that has no other."""

from datetime import timedelta
from typing import Any

from celery import states
from celery.backends.base import KeyValueStoreBackend
from celery.canvas import maybe_signature
from django.db import IntegrityError, connections, transaction
from django.db.models import F
from django.utils import timezone
from kombu.utils.encoding import ensure_bytes

from django_jobs.contrib.celery.event_loop import off_the_event_loop
from django_jobs.contrib.celery.models import Chord, Result, Row, key_of

_PAGE = 500


def _upsert(row: Row, *fields: str) -> None:
    rows = type(row).objects.all()
    target = ["key"] if connections[rows.db].features.supports_update_conflicts_with_target else None
    rows.bulk_create([row], update_conflicts=True, update_fields=["written_at", *fields], unique_fields=target)


class Backend(KeyValueStoreBackend):  # type: ignore[misc]
    supports_native_join = True

    def get(self, key: bytes) -> bytes | None:
        return self.mget([key])[0]

    @off_the_event_loop
    def mget(self, keys: list[bytes]) -> list[bytes | None]:
        digests = list(map(key_of, keys))
        values: dict[str, bytes] = {}
        for start in range(0, len(digests), _PAGE):
            rows = Result.objects.filter(key__in=digests[start : start + _PAGE]).values_list("key", "value")
            values |= {key: bytes(value) for key, value in rows}
        return list(map(values.get, digests))

    @off_the_event_loop
    def set(self, key: bytes, value: str | bytes) -> None:
        _upsert(Result(key=key_of(key), value=ensure_bytes(value)), "value")

    @off_the_event_loop
    def delete(self, key: bytes) -> None:
        Result.objects.filter(key=key_of(key)).delete()

    def cleanup(self) -> None:
        """The daily task celery.backend_cleanup calls this."""
        if not self.expires:
            return
        for model in (Result, Chord):
            old = model.objects.filter(written_at__lt=timezone.now() - timedelta(seconds=self.expires))
            while keys := list(old.values_list("key", flat=True)[:_PAGE]):
                old.filter(key__in=keys).delete()

    @off_the_event_loop
    def apply_chord(self, header_result_args: Any, body: Any, **kwargs: Any) -> None:
        header = self.app.GroupResult(*header_result_args)
        header.save(backend=self)
        Chord.objects.bulk_create([Chord(key=key_of(header.id))], ignore_conflicts=True)

    @off_the_event_loop
    def set_chord_size(self, group_id: str, chord_size: int) -> None:
        Chord.objects.filter(key=key_of(group_id)).update(size=chord_size)

    def on_chord_part_return(self, request: Any, state: str, result: Any, **kwargs: Any) -> None:
        """Count the member once, however often it runs. After the last one, have Celery's own task call the body."""
        if not request.group:
            return
        if self.get_state(request.id) not in states.READY_STATES:  # The task has ignore_result.
            self.store_result(request.id, result, state, request=request)
        chord = Chord.objects.filter(key=key_of(request.group))
        with transaction.atomic(chord.db):
            try:
                with transaction.atomic(chord.db):
                    Result.objects.create(key=key_of(f"counted {request.group} {request.id}"))
            except IntegrityError:
                return
            chord.update(finished=F("finished") + 1, written_at=timezone.now())
            if chord.filter(finished=F("size")).exists():
                header = self.app.GroupResult.restore(request.group, backend=self)
                self.fallback_chord_unlock(header, maybe_signature(request.chord, app=self.app), countdown=0)
