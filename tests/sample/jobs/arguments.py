import enum
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

from django.utils import timezone, translation
from django.utils.safestring import mark_safe

from django_jobs import Job, job
from tests.sample.models import Note
from tests.support.journal import record


class Colour(enum.Enum):
    RED = 1
    GREEN = "green"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Parcel:
    content: object
    labels: tuple = field(default_factory=tuple)


# Stored in tests/core/envelopes/v1-every-type.json, so it must not change.
EVERY_TYPE = {
    "json": [None, True, -1, 2**64, 10**400, 0.1, float("inf"), "é\0\n😀\ud800'\"\\", {"a": [{}]}],
    "containers": [(1, (2,)), {3}, frozenset({4}), {"$": ["uuid", "x"]}, {5: 6}, b"\x00\xff"],
    "values": [Decimal("1.10"), UUID(int=7), Colour.GREEN, Access.READ | Access.WRITE, mark_safe("<b>")],
    "times": [
        date(2027, 1, 2),
        time(1, 2, 3, 4),
        timedelta(-1, 2, 3),
        datetime(2027, 1, 2),
        datetime(2027, 1, 2, tzinfo=UTC),
        datetime(2027, 11, 7, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
    ],
    "dataclass": Parcel(Parcel(Colour.RED), ("a",)),
}


@job
def echo(value=None):
    return value


@job
def describe(value):
    record("ran", label=ascii(value), locale=[translation.get_language(), timezone.get_current_timezone_name()])


class ReadNotes(Job):
    notes: list[Note]

    def handle(self):
        record("ran", label=[note.text for note in self.notes])


@job
async def count_notes():
    record("ran", label=await Note.objects.acount())


@job(tries=1)
async def give_up_waiting():
    raise TimeoutError
