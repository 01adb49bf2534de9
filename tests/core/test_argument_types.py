"""Paths, named tuples, pydantic models and registered types, in each place that handles arguments."""

import json
import pickle
from fractions import Fraction
from pathlib import Path
from unittest.mock import ANY

import pytest
from django.core.management import call_command
from pydantic import Secret, SecretBytes, SecretStr

from django_jobs import register_type
from django_jobs.core import codec
from django_jobs.core.codec import converters
from django_jobs.core.limits import digest
from django_jobs.core.resigning import with_resigned_references
from django_jobs.exceptions import InvalidOption, UnencodableArgument, UnknownJob, UnreadableEnvelope
from django_jobs.models import FailedJob
from django_jobs.operations.arguments import readable
from django_jobs.operations.masking import MASK
from django_jobs.operations.query import Query
from django_jobs.operations.searching import search_waiting
from django_jobs.testing import fake
from tests.sample.factories import NoteFactory
from tests.sample.jobs.arguments import echo
from tests.sample.typed import SAMPLES, UPLOAD, Box, Login, Money, Numbers, Page, Pair, Wrapper, compare, replayed


class Euros(Money):
    pass


@pytest.fixture(autouse=True)
def _own_registrations(monkeypatch):
    monkeypatch.setattr(converters, "_registered", converters._registered.copy())


def encoded(value):
    return codec.encode_named({"value": value}, "test")


def decoded(text, **options):
    return codec.decode_named(json.loads(text), **options)["value"]


@pytest.mark.parametrize("value", [*SAMPLES, Secret[int](5), SecretBytes(b"\xff")])
def test_a_value_arrives_equal_and_is_not_validated_again(value):
    arrived = decoded(encoded(value))
    assert type(arrived) is type(value)
    assert arrived == value


def test_a_pydantic_model_keeps_what_was_set_and_still_works():
    box = Box(colour="red")
    box._note = "private"
    arrived = decoded(encoded(box))
    assert arrived.model_dump(exclude_unset=True) == {"colour": "red"}
    assert arrived._note == "private"
    assert pickle.loads(pickle.dumps(arrived)) == box
    assert decoded(encoded(UPLOAD)).model_dump_json() == UPLOAD.model_dump_json()


@pytest.mark.parametrize(("value", "expected"), [(Pair(1, 2), Pair(1)), (Box(content=2), Box())])
def test_a_new_field_gets_its_default_and_a_removed_one_is_named(value, expected):
    stored = json.loads(encoded(value))
    fields = stored["value"]["$"][2]
    fields.popitem()
    assert decoded(json.dumps(stored)) == expected
    fields["old"] = 1
    with pytest.raises(UnknownJob, match="has a field 'old'"):
        decoded(json.dumps(stored))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Box(content=[object()]), r"value\.content\[0\] is of type object"),
        (Wrapper(object()), r"value\.encode\(\)\['content'\] is of type object"),
        (Page[list[int]](items=[]), r"class Name\(Page\[list\[int\]\]\)"),
        (Page.model_construct(), "lacks the field 'items'"),
        (Euros(1, "EUR"), r"register_type\(Euros, "),
    ],
)
def test_a_refusal_names_the_type_and_the_fix(value, message):
    with pytest.raises(UnencodableArgument, match=message):
        encoded(value)


@pytest.mark.parametrize(
    ("encode", "decode", "message"),
    [
        (float, Fraction, "would arrive changed"),
        (str, str, "would arrive changed"),
        (str, int, "encode or decode raised ValueError"),
        (lambda same: same, Fraction, "nested more than"),
    ],
)
def test_a_faulty_registration_is_refused_at_dispatch(encode, decode, message):
    register_type(Fraction, encode=encode, decode=decode)
    with pytest.raises(UnencodableArgument, match=message):
        encoded(Fraction(1, 3))


@pytest.mark.parametrize(
    ("kind", "encode", "message"),
    [
        (Fraction(1), str, "takes a class"),
        (type("Local", (), {}), str, "top level"),
        (Fraction, "str", "must be functions"),
        *((kind, str, "supported already") for kind in (dict, *codec.encoding._SCALARS)),
    ],
)
def test_a_wrong_registration_raises(kind, encode, message):
    with pytest.raises(InvalidOption, match=message):
        register_type(kind, encode=encode, decode=str)


def test_a_worker_says_what_is_wrong_with_its_registration():
    text = encoded(Money(1, "hunter2"))
    register_type(Money, encode=str, decode=lambda pair: int(pair[1]))
    with pytest.raises(UnreadableEnvelope, match=r"^The decode function of Money raised ValueError\.$"):
        decoded(text)
    del converters._registered[Money]
    with pytest.raises(UnknownJob, match=r"Money.*register_type\(\)"):
        decoded(text, rows=False)


def test_a_model_inside_is_read_by_the_worker_and_not_at_dispatch(db, django_assert_num_queries):
    note = NoteFactory()
    with django_assert_num_queries(0):
        text = encoded(Wrapper(Pair(Box(content=note))))
    assert decoded(text).content.name.content == note


def test_references_survive_a_new_secret_key_and_can_be_signed_again(settings):
    text = encoded(SAMPLES)
    settings.SECRET_KEY = "another"
    assert with_resigned_references(text, "another") == encoded(SAMPLES)
    assert digest(encoded=text) == digest(encoded=encoded(SAMPLES))
    with pytest.raises(UnknownJob, match="SECRET_KEY"):  # A generic parameter always needs its signature.
        decoded(text)


def test_equal_values_share_a_key_and_others_do_not():
    def key(value):
        return digest(encoded=encoded(value))

    assert key(Box()) == key(Box(content=[]))
    assert key(Path("a/b")) == key("a/b")
    others = [Box(), Box(a=1), Pair(1), Pair(2), SecretStr("a"), SecretStr("b"), Money(1, "EUR"), Money(1, "GBP")]
    assert len(set(map(key, others))) == len(others)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Path("a/b.csv"), "PosixPath('a/b.csv')"),
        (Pair(1, 2), "Pair(name=1, value=2)"),
        (Pair("Authorization", "x"), f"Pair(name='Authorization', value={MASK})"),
        (Money("1.50", "EUR"), "Money(['1.50', 'EUR'])"),
        (Login("ann", "x"), f"Login({MASK})"),
        (Numbers([1]), "Numbers(root=[1])"),
        (Box(content=SecretStr("x"), token="x"), f"Box(content=SecretStr({MASK}), **{{'token': {MASK}}})"),
    ],
)
def test_the_admin_shows_the_value_without_its_secrets(value, text):
    assert readable(json.loads(encoded(value))) == [("value", text)]


def test_the_search_finds_fields_but_no_secret(db):
    ticket = echo.dispatch([UPLOAD, Login("ann", "hunter2")])
    assert [job.id for job in search_waiting(Query("exports/a.csv")).jobs] == [ticket.id]
    assert search_waiting(Query("hunter2")).jobs == []


def test_a_fake_compares_the_values_as_they_were_at_dispatch(db):
    content = [1]
    with fake() as queue:
        echo.dispatch(Pair(Box(content=content), Wrapper(content)))
        echo.dispatch(Money("1.50", "EUR"))
        content.append(2)
        queue.assert_dispatched(echo.job(Pair(Box(content=[1]), Wrapper([1]))), times=1)
        queue.assert_not_dispatched(echo.job(Pair(Box(content=[1]), Wrapper([1, 2]))))
        queue.assert_dispatched(echo.job(Money("1.5", "EUR")), times=1)
        queue.assert_dispatched(echo.job(ANY), times=2)
    assert queue.dispatched[0].arguments["value"].value.content == [1]


def test_a_workflow_stores_them_as_results_and_events(db):
    with fake() as queue:
        ticket = replayed.dispatch()
        ticket.send("event", UPLOAD)
        queue.drain(wait=True)
    assert ticket.result == [SAMPLES, UPLOAD]


@pytest.mark.stores("sqlite")
def test_they_reach_a_worker_and_an_export(project, journal, tmp_path, capsys):
    for _ in range(2):  # The job is unique.
        compare.options(fair_by="value").dispatch(SAMPLES, fails=True)
    project.drain()
    assert journal.labels() == [True]

    call_command("queue_export", FailedJob.objects.get().job_id)
    (tmp_path / "job.json").write_text(capsys.readouterr().out)
    project.python("-m", "django", "queue_run", "--file", str(tmp_path / "job.json")).wait()
    assert journal.labels() == [True, True]
