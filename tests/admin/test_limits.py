from operator import attrgetter

import pytest

from django_jobs import Concurrency, Debounce, RateLimit, Unique, job
from django_jobs.core import envelope
from django_jobs.db.access import transact
from django_jobs.lifecycle import starting
from django_jobs.models import Hold, JobRecord, QueuedJob
from tests.admin.reading import BASE, form_of, press, words
from tests.admin.test_pages import staff, superuser
from tests.sample.factories import NoteFactory, UserFactory
from tests.sample.jobs.flows import step
from tests.sample.models import Club
from tests.support.workers import make_worker

LIMITS = f"{BASE}hold/"


@job
def sync(customer, password=""):
    pass


@job
def takes_any(*values):
    pass


def keys(term=""):
    return [row["key"].text for row in superuser().get(LIMITS, {"q": term}).context["rows"]]


@pytest.mark.stores("sqlite", "mariadb", "redis")
def test_a_key_is_found_by_its_text_and_shows_its_holder_and_its_waiters(project, hand):
    make_worker("default")
    limited = sync.options(concurrency=Concurrency(1, key="customer"))
    holder, waiter, last = (limited.dispatch("Café <b>Acme</b>") for _ in range(3))
    [message] = hand.claim()
    transact(lambda: starting.start(envelope.loads(message.body), [], "web-1:77", bool))
    note = NoteFactory()
    limited.dispatch(note)
    client = superuser()

    page = client.get(LIMITS, {"q": "café acme"})

    assert keys() == ["'Café <b>Acme</b>'", f"<sample.note {note.pk}>"]
    assert keys(f"note {note.pk}") == [f"<sample.note {note.pk}>"]
    assert keys(last.id) == ["'Café <b>Acme</b>'"]
    assert holder.id in words(page)
    assert "Running on web-1:77 for" in words(page)
    worker = make_worker("default", running=[holder.id])
    assert f"Running on {worker} for" in words(client.get(LIMITS))
    [row] = page.context["rows"]
    assert row["waiting"] == "2"
    assert [each["job"].id for each in client.get(row["waiting_url"]).context["rows"]] == [waiter.id, last.id]

    question = press(page, "Clear…")
    assert "the limit can be exceeded" in words(question)
    assert Hold.objects.count() == 4
    clearing = form_of(question, "Clear")
    assert "Cleared 1 hold. 1 waiting job was queued." in words(client.post(*clearing, follow=True))
    assert "gone already" in words(client.post(*clearing, follow=True))
    assert JobRecord.objects.get(state=JobRecord.State.BLOCKED).id == last.id


def test_a_customers_key_is_found_as_the_search_finds_the_customers_jobs(db):
    for customer in (NoteFactory(pk=12), NoteFactory(pk=512), Club.objects.create(name="chess")):
        sync.options(concurrency=Concurrency(1, key="customer")).dispatch(customer)

    assert keys("12") == ["<sample.note 12>"]
    assert keys("sample.note 12") == ["<sample.note 12>"]
    assert keys("sample.team chess") == ["<sample.club 'chess'>"]


@pytest.mark.parametrize(
    "options",
    [
        {"concurrency": Concurrency(1, key="password")},
        {"concurrency": Concurrency(1, key=lambda who, word: word)},
        {"concurrency": Concurrency(1, key=lambda customer: customer.password)},
        {"concurrency": Concurrency(1, key=lambda customer: vars(customer)["password"])},
        {"rate_limit": RateLimit(1, key=lambda customer: attrgetter("password")(customer))},
        {"unique": True},
        {"debounce": Debounce(9, key="customer"), "encrypt": True},
    ],
)
def test_a_secret_or_encrypted_key_is_not_stored(db, options):
    sync.options(**options).dispatch(UserFactory(password="marker-secret"), "marker-secret")

    assert Hold.objects.get().label is None
    assert "label" not in str(envelope.loads(QueuedJob.objects.get().envelope)["features"])
    assert "Not shown" in words(superuser().get(LIMITS))


def test_a_secret_inside_a_key_is_masked_and_cannot_be_searched_for(db):
    sync.options(unique=Unique(key="customer")).dispatch({"name": "acme", "token": "marker"})
    sync.options(concurrency=Concurrency(1, key="customer")).dispatch("https://acme:marker@example.com/")
    takes_any.options(unique=True).dispatch("marker")
    sync.options(unique=Unique(key="customer")).dispatch("marker" * 100)

    assert "marker" not in str(keys())
    assert len(keys("acme")) == 2
    assert keys("marker") == []


def test_a_rate_limit_keeps_its_key_after_its_jobs_and_can_forget_its_starts(db, hand):
    sync.options(rate_limit=RateLimit(5, per=3600, key=lambda customer: customer.upper())).dispatch("acme")
    hand.drain()

    page = superuser().get(LIMITS)

    assert "'ACME'" in words(page)
    assert "1 recent start counts" in words(page)
    assert "No job holds a key" in words(press(press(page, "Clear…"), "Clear"))


def test_a_failed_debounced_job_holds_no_key(db, hand, broken):
    broken.add("a")
    step.options(debounce=Debounce(9), tries=1).dispatch("a")
    assert len(keys()) == 1
    QueuedJob.objects.update(until=0, due_at=0)

    hand.drain()

    assert JobRecord.objects.get().state == JobRecord.State.FAILED
    assert keys() == []


def test_a_holders_arguments_need_the_permission_to_view_waiting_jobs(db):
    sync.options(concurrency=Concurrency(1)).dispatch("acme")

    assert "customer='acme'" in words(staff("view_hold", "view_queuedjob").get(LIMITS))
    assert "acme" not in words(staff("view_hold").get(LIMITS))
