"""Arguments that are paths, named tuples, pydantic models or of registered types.

This is outside jobs/, or each process that the tests start would spend a tenth of a second importing pydantic.
"""

from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, HttpUrl, PostgresDsn, RootModel, SecretStr, field_validator

from django_jobs import job, register_type, workflow
from tests.support.journal import record

T = TypeVar("T")


class Pair(NamedTuple):
    name: Any
    value: Any = "default"


class Wrapper:
    """It has no ==."""

    def __init__(self, content):
        self.content = content


class Money:
    def __init__(self, amount, currency):
        self.amount, self.currency = Decimal(amount), currency

    def __eq__(self, other):
        return isinstance(other, Money) and vars(self) == vars(other)

    def __hash__(self):
        return hash(self.amount)

    def __repr__(self):
        return f"{self.amount} {self.currency}"


class Login:
    __slots__ = ("password", "user")

    def __init__(self, user, password):
        self.user, self.password = user, password


register_type(Wrapper, encode=vars, decode=lambda stored: Wrapper(stored.pop("content")))
register_type(Money, encode=lambda m: [str(m.amount), m.currency], decode=lambda v: Money(*v))
register_type(Login, encode=lambda login: [login.user, login.password], decode=lambda v: Login(*v))


class Box(BaseModel):
    model_config = ConfigDict(extra="allow")

    content: Any = Field(default_factory=list)
    _note: str = ""


class Page(BaseModel, Generic[T]):
    items: list[T]


class Numbers(RootModel[list[int]]):
    pass


class Upload(BaseModel, frozen=True):
    file: Path
    cents: int = Field(alias="euros")
    to: HttpUrl
    source: PostgresDsn
    phrase: SecretStr
    at: datetime

    @field_validator("cents")
    @classmethod
    def in_cents(cls, euros):
        return euros * 100


UPLOAD = Upload(
    file="exports/a.csv",
    euros=2,
    to="https://example.com/in",
    source="postgres://ann:hunter2@db/shop",
    phrase="hunter2",
    at="2027-01-02T03:00:00+02:00",
)
SAMPLES = [UPLOAD, Path("a b/é"), Pair(1, Money("1.50", "EUR")), Page[Box](items=[{"content": 1}]), Numbers([1])]


@job(tries=1, unique=True)
def compare(value, fails=False):
    record("ran", label=value == SAMPLES)
    if fails:
        raise ValueError("It was asked to fail.")


@workflow
def replayed(flow):
    value = flow.step("make", lambda: SAMPLES)
    flow.sleep("pause", 1)
    return [value, flow.wait_for("event")]
