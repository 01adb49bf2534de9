import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.contrib.sessions.models import Session
from hypothesis import given
from hypothesis import strategies as st

from django_jobs import job
from django_jobs.core import codec
from django_jobs.core.codec import decoding
from django_jobs.operations import arguments
from django_jobs.operations.arguments import LONGEST, readable
from django_jobs.operations.masking import MASK
from tests.sample.factories import UserFactory
from tests.sample.jobs.operated import Login, Plan


def shown(value):
    return readable(json.loads(codec.encode_named({"value": value}, "test")))[0][1]


@pytest.mark.parametrize(
    "value", [None, "é<b>", 1.5, b"\x00a", (1,), {1}, set(), [1, {"$": 2}], {(1, 2): []}, Decimal("1.10"), UUID(int=1)]
)
def test_plain_values_read_as_in_python(value):
    assert shown(value) == repr(value)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (date(2027, 1, 2), "2027-01-02"),
        (datetime(2027, 1, 2, 3, tzinfo=UTC), "2027-01-02 03:00:00 UTC"),
        (datetime(2027, 1, 2, 3, tzinfo=ZoneInfo("Europe/Paris")), "2027-01-02 03:00:00 Europe/Paris"),
        (timedelta(minutes=90), "1:30:00"),
        (Plan.PRO, "Plan.PRO"),
        (Login("ann", "x"), f"Login(name='ann', password={MASK})"),
        ([{"API_KEY": "x"}], f"[{{'API_KEY': {MASK}}}]"),
        ({1: 2, "token": "x"}, f"{{1: 2, 'token': {MASK}}}"),
    ],
)
def test_other_values_are_readable_with_secrets_masked_at_any_depth(value, text):
    assert shown(value) == text


@pytest.mark.parametrize(
    "value",
    [
        [("Authorization", "Basic s3cr3t")],
        [[b"cookie", b"s3cr3t"]],
        {b"Set-Cookie": "s3cr3t"},
        [{"name": "X-Api-Key", "value": "s3cr3t"}],
        "Accept: */*\nAuthorization: Basic s3cr3t",
        "Bearer s3cr3t",
        '{"user": {"name": "ada", "password": "a \\" s3cr3t"}}',
        b'{"tokens":["s3cr3t"]}',
        '[{"credentials": {"id": "s3cr3t"}}]',
        '{"sessionid": "s3cr3t',
        ["deploy", "--token", "s3cr3t"],
        {"sessionid": "s3cr3t"},
        {"session_id": "s3cr3t"},
        "theme=dark; sessionid=s3cr3t",
        "host=db password=s3cr3t",
        "postgres://app:s3cr3t@db:5432/shop",
        "redis://:a/s3cr3t@b@cache/0",
        "postgres://app:s3cr3t",
        b"https://s3cr3t@example.com/repo.git",
        "See https://example.com/a?page=2&access_token=s3cr3t now",
        "https://example.com/a?X-Amz-Signature=s3cr3t",
        "https://example.com/callback?code=s3cr3t",
        "https://example.com/callback#id_token=s3cr3t",
        "https://example.com/?t=s3cr3tAbCd0123456789",
        "https://example.com/login?next=%2Fa%3Ftoken%3Ds3cr3t",
        "https://example.com/services/T01/B02/s3cr3tAbCd0123456789",
        "/accounts/reset/MQ/s3cr3t/",
    ],
)
def test_secrets_in_headers_sessions_and_urls_are_masked(value):
    assert "s3cr3t" not in shown(value)
    assert MASK in shown(value)


@pytest.mark.parametrize(
    "value",
    [
        [("Accept", "text/html")],
        ["Change your password", "today"],
        "https://example.com:8000/api/v2/posts/ten-reasons-to-queue-in-2027/@ada?page=2&sort=date#top",
        "http://[::1]:8000",
        "/srv/uploads/scan_8f3a9c2b1d4e5f60.pdf",
        "size=3 and/or more",
        '{"user": {"name": "ada", "ids": [1, 2]}, "note": "password"}',
    ],
)
def test_what_is_no_secret_stays_readable(value):
    assert shown(value) == repr(value)


def test_a_masked_url_keeps_its_other_parts():
    assert shown("https://ada:x@example.com/a?key=x&page=2") == f"'https://ada:{MASK}@example.com/a?key={MASK}&page=2'"


@job
def plot(point, *rest):
    pass


def test_rest_arguments_are_masked_and_so_is_any_tuple_of_an_unknown_job():
    stored = json.loads(codec.encode_named({"point": (1, 2), "rest": ("s3cr3t",)}, "test"))

    assert readable(stored, f"{__name__}.plot") == [("point", "(1, 2)"), ("rest", MASK)]
    assert readable(stored, "removed.job") == [("point", MASK), ("rest", MASK)]


@pytest.mark.django_db
def test_a_row_shows_its_key_unless_that_is_a_secret():
    user = UserFactory()
    session = Session.objects.create(session_key="marker-secret", expire_date=datetime.now(UTC))

    assert shown([user, session]) == f"[<auth.user {user.pk}>, <sessions.session {MASK}>]"


def test_a_long_value_is_cut():
    assert len(shown(list(range(100_000)))) == LONGEST + 1


def test_every_type_that_the_codec_stores_can_be_shown():
    assert arguments._TAGS.keys() == decoding._SCALARS.keys() | decoding._COMPOUNDS.keys()


JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["$", "a"]), inner),
    max_leaves=5,
)


@given(st.sampled_from(sorted(arguments._TAGS)), st.lists(JSON, max_size=3))
def test_a_damaged_value_costs_only_itself(tag, parts):
    assert readable({"bad": {"$": [tag, *parts]}, "good": 1})[1] == ("good", "1")
