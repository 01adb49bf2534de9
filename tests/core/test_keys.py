"""Which model instances count as the same row in a limit's key."""

from django_jobs.core import codec
from django_jobs.core.limits import digest
from tests.sample.jobs.arguments import echo
from tests.sample.models import Club, Team


def test_a_multi_table_child_has_the_key_of_its_parent(db):
    club, other = Club.objects.create(name="Rovers"), Club.objects.create(name="United")
    unique = echo.options(unique=True)

    assert not unique.dispatch(club).duplicate
    assert unique.dispatch(Team.objects.get(name="Rovers")).duplicate
    assert not unique.dispatch(other).duplicate


def test_the_key_of_any_other_model_is_as_the_first_release_stored_it(db):
    encoded = codec.encode_named({"key": Team.objects.create(name="Rovers")}, "test")

    assert digest("unique", "job", "", encoded=encoded) == "8903490dff9c9db4847a9d477eacd3efa20fd3d1"
