import dataclasses
import enum
import functools
import json
import sys
from collections import OrderedDict, namedtuple
from datetime import datetime, tzinfo
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
from django.contrib.auth.middleware import AuthenticationMiddleware
from django.contrib.auth.models import AnonymousUser, User
from django.core.files.base import ContentFile
from django.db import models
from django.utils import translation
from django.utils.functional import SimpleLazyObject
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from django_jobs import dispatch_sync
from django_jobs.core import codec
from django_jobs.core.codec.encoding import Encoder
from django_jobs.core.envelope import MAX_BYTES
from django_jobs.core.limits import digest
from django_jobs.exceptions import MissingModel, UnencodableArgument, UnknownJob, UnreadableEnvelope
from django_jobs.models import FailedJob
from tests.sample.factories import NoteFactory, UserFactory
from tests.sample.jobs.arguments import EVERY_TYPE, Access, Colour, Parcel, ReadNotes, describe, echo
from tests.sample.models import Note
from tests.sample.typed import Box, Pair, Wrapper


class Size(models.TextChoices):
    SMALL = "s"


@dataclasses.dataclass
class Account:
    cents: int

    def __post_init__(self):
        self.cents *= 100

    @functools.cached_property
    def euros(self):
        return self.cents / 100


@dataclasses.dataclass
class Basket(list):
    owner: str


def stored(value, **options):
    return json.loads(codec.encode_named({"value": value}, "test", **options))


def round_trip(value):
    return codec.decode_named(stored(value))["value"]


def exactly(value):
    """Equal only for values of the same types, all the way down."""
    if isinstance(value, dict):
        return dict, [exactly(pair) for pair in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [exactly(item) for item in value]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(exactly(item)) for item in value)
    if isinstance(value, Box):
        return Box, exactly(value.__getstate__())
    return type(value), exactly(vars(value)) if isinstance(value, Parcel | Wrapper | SecretStr) else repr(value)


zones = st.none() | st.timezones()
paths = st.one_of(st.builds(kind, st.text("a./\\ é:")) for kind in (Path, PurePosixPath, PureWindowsPath))
hashable = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary(), st.uuids(), st.dates()),
    *(st.timedeltas(), st.datetimes(timezones=zones), st.times(timezones=zones), st.decimals(allow_nan=False)),
    # Python 3.11 itself cannot parse the text of some malformed network paths again.
    paths.filter(lambda path: type(path)(str(path)) == path),
    st.sampled_from(["$", "\udc00", -(10**400), *Colour, Access(0), Access(3), Size.SMALL]),
)
values = st.recursive(
    hashable | st.decimals() | st.builds(SecretStr, st.text()),
    lambda inner: st.one_of(
        *(st.lists(inner), st.tuples(inner, inner), st.builds(Parcel, inner), st.sets(hashable)),
        *(st.frozensets(hashable), st.dictionaries(hashable, inner), st.dictionaries(st.text("$a"), inner)),
        *(st.builds(Pair, inner, inner), st.builds(Wrapper, inner), st.builds(Box, content=inner)),
        st.dictionaries(st.text("$a", min_size=1), inner).map(Box.model_validate),
    ),
    max_leaves=8,
)


@given(values)
def test_a_value_arrives_with_its_value_and_type(value):
    assert exactly(round_trip(value)) == exactly(value)


@given(values)
def test_a_value_has_the_same_key_after_it_was_stored(value):
    first, second = (codec.encode_named({"key": each}, "test") for each in (value, round_trip(value)))
    assert digest(encoded=first) == digest(encoded=second)


def test_a_dataclass_is_not_initialised_twice_and_may_have_cached_properties():
    account = Account(2)
    assert account.euros == 2
    assert round_trip(account).cents == 200


def with_extra_attribute():
    account = Account(1)
    account.owner = "Ana"
    return account


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (object, r"of type object.*register_type\(object, encode="),
        (lambda: ContentFile(b""), "Save the file"),
        (lambda: print, "cannot be serialized"),
        (lambda: iter([]), r"list\(\)"),
        (OrderedDict, r"dict\(\)"),
        (lambda: namedtuple("Point", "x")(1), r"tuple\(\)"),
        (Note.objects.all, r"list\(queryset\)"),
        (Note, "unsaved"),
        (lambda: Note(pk=1), "unsaved"),
        (lambda: enum.Enum("Local", "A").A, "top level"),
        (lambda: dataclasses.make_dataclass("Local", [])(), "top level"),
        (with_extra_attribute, "'owner', which would be lost"),
        (lambda: Basket("Ana"), "more than its fields"),
        (lambda: datetime(2030, 1, 1, tzinfo=tzinfo()), "ZoneInfo"),
        (lambda: "\ud83d\ude00", "surrogates"),
        (lambda: {"\ud83d\ude00": 1}, "surrogates"),
        (lambda: "x" * (MAX_BYTES + 1), "10 MiB"),
        (lambda: b"x" * MAX_BYTES, "10 MiB"),
    ],
)
def test_a_refusal_names_the_argument_and_the_place_in_it(make, message):
    with pytest.raises(UnencodableArgument, match=rf"echo: the argument value\['a'\]\[1\]\.content.*{message}"):
        echo.dispatch({"a": [0, Parcel(make())]})


def test_the_size_limit_covers_the_whole_envelope():
    assert len(dispatch_sync(echo.job("x" * (MAX_BYTES - 300)))) == MAX_BYTES - 300
    with pytest.raises(UnencodableArgument, match=r"argument value.*10 MiB"):
        echo.dispatch("x" * (MAX_BYTES - 30))


def nested(depth, width=1, leaf=0):
    return functools.reduce(lambda inner, _: [inner] * width, range(depth), leaf)


def test_nesting_is_limited_and_a_cycle_is_refused():
    cycle = []
    cycle += [cycle, cycle]
    shared = nested(codec.MAX_DEPTH - 1, leaf="x" * 1000)

    assert round_trip([shared, shared]) == [shared, shared]
    for value in (nested(codec.MAX_DEPTH + 1), cycle, [shared, [shared]]):
        with pytest.raises(UnencodableArgument, match=r"argument value.*nested more than 32"):
            echo.dispatch(value)


def test_exponential_sharing_is_refused_without_walking_it(monkeypatch):
    steps, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda *args: steps.append(1) or encode(*args))

    with pytest.raises(UnencodableArgument, match=r"argument value.*10 MiB"):
        echo.dispatch(nested(30, width=2, leaf=[]))
    assert len(steps) < 1000


def test_lazy_text_is_translated_at_dispatch():
    with translation.override("fr"):
        assert exactly(round_trip(translation.gettext_lazy("Yes"))) == (str, "'Oui'")


def test_request_user_arrives_as_the_user(db, rf, client):
    def user_of_request():
        request = rf.get("/")
        request.session = client.session
        AuthenticationMiddleware(print).process_request(request)
        return request.user

    assert type(round_trip(user_of_request())) is AnonymousUser
    client.force_login(user := UserFactory())
    assert (type(arrived := round_trip(user_of_request())), arrived) == (User, user)


def test_nested_models_are_read_with_one_query_for_each_model(db, django_assert_num_queries):
    value = [{"note": note, "by": (UserFactory(), 1)} for note in NoteFactory.create_batch(3)]
    payload = stored(value)

    with django_assert_num_queries(2):
        assert codec.decode_named(payload)["value"] == value


def test_a_list_of_models_is_read_afresh_in_one_query_and_keeps_its_order(db, django_assert_num_queries):
    one, two, three = NoteFactory.create_batch(3)
    payload = stored([three, one, two, one])
    Note.objects.filter(pk=two.pk).update(text="changed", hidden=True)

    with django_assert_num_queries(1):
        arrived = codec.decode_named(payload)["value"]
    assert [note.text for note in arrived] == [three.text, one.text, "changed", one.text]
    assert round_trip(two).hidden

    one.delete()
    with pytest.raises(MissingModel, match=r"sample\.Note in the argument 'value'"):
        codec.decode_named(payload)
    with pytest.raises(UnencodableArgument, match="deleted"):
        stored(one)


class ReadsFromReplica:
    def db_for_read(self, model, **hints):
        return "other"

    def db_for_write(self, model, **hints):
        return "default"


@pytest.mark.django_db(databases=["default", "other"])
def test_a_model_keeps_its_alias_and_is_read_from_the_primary(settings):
    here, there = (Note.objects.using(alias).create(pk=1, text=alias) for alias in ("default", "other"))
    assert [note.text for note in round_trip([there, here])] == ["other", "default"]

    settings.DATABASE_ROUTERS = [ReadsFromReplica()]
    assert round_trip(Note.objects.get()).text == "default"


@pytest.mark.parametrize("code", [False, True])
@pytest.mark.parametrize("reference", ["this:s:x", "os:system:x", f"{__name__}:trap:x", f"{__name__}:trap.a:x"])
@pytest.mark.parametrize(
    "tag",
    [
        ["code"],
        ["enum", "A"],
        ["flag", "true"],
        ["dataclass", {}],
        ["namedtuple", {}],
        ["registered", 1],
        ["pydantic", {}, None, None, [], []],
    ],
)
def test_an_unsigned_reference_imports_and_runs_nothing(tag, reference, code, monkeypatch):
    evaluated = []
    monkeypatch.setitem(globals(), "trap", SimpleLazyObject(lambda: evaluated.append(1)))

    with pytest.raises((UnknownJob, UnreadableEnvelope)):
        codec.decode_named({"value": {"$": [tag[0], reference, *tag[1:]]}}, code=code)
    assert "this" not in sys.modules
    assert not evaluated


def test_code_needs_its_signature_and_is_never_an_argument(settings):
    function, instance, first_key = stored(nested, code=True), stored(Parcel(1)), settings.SECRET_KEY
    with pytest.raises(UnreadableEnvelope):
        codec.decode_named(function)

    settings.SECRET_KEY = "another"
    assert codec.decode_named(instance) == {"value": Parcel(1)}
    for payload in (function, instance):
        with pytest.raises(UnknownJob, match="SECRET_KEY_FALLBACKS"):
            codec.decode_named(payload, code=True)

    settings.SECRET_KEY_FALLBACKS = [first_key]
    assert codec.decode_named(function, code=True) == {"value": nested}


def test_a_model_inside_an_option_is_refused(db):
    with pytest.raises(UnencodableArgument, match="Pass its primary key"):
        stored(Parcel(NoteFactory()), code=True)


def test_arguments_reach_a_worker_as_they_left(project, journal):
    one, two, gone = NoteFactory.create_batch(3)
    with translation.override("fr"):
        describe.dispatch(EVERY_TYPE)
    ReadNotes.dispatch([two, one])
    missing = ReadNotes.dispatch([one, gone])
    ReadNotes.options(delete_when_missing=True).dispatch([gone])
    Note.objects.filter(pk=two.pk).update(text="changed", hidden=True)
    gone.delete()

    project.drain()

    assert journal.labels() == [ascii(EVERY_TYPE), ["changed", one.text]]
    assert journal.entries("ran")[0]["locale"] == ["fr", "UTC"]
    assert [(job.job_id, job.exception_type) for job in FailedJob.objects.all()] == [(missing.id, "MissingModel")]
