import sys
from base64 import b64encode

import pytest
import redis
from django.apps import apps

from django_jobs import Concurrency, Debounce, RateLimit, Unique, batch, chain, dispatch, signals
from django_jobs.core.encryption import get_cipher
from django_jobs.core.environment import Environment
from django_jobs.exceptions import InvalidOption
from django_jobs.execution.runner import Runner
from django_jobs.lifecycle.outcome import Ending
from django_jobs.models import FailedJob, QueuedJob
from tests.admin.test_pages import EVERYTHING, FAILED, QUEUED, staff
from tests.sample.jobs.limited import confidential
from tests.support.servers import wait_until

SECRET = "marker-" + "secret"


def everything_stored(project):
    found = [list(model.objects.values()) for model in apps.get_app_config("django_jobs").get_models()]
    if project.store == "redis":
        broker = project.settings["JOBS"]["CONNECTIONS"]["redis"]
        with redis.Redis.from_url(broker["URL"]) as client:
            readers = {b"zset": lambda key: client.zrange(key, 0, -1), b"hash": client.hgetall}
            found += [(key, readers.get(client.type(key), str)(key)) for key in client.keys(f"{broker['PREFIX']}*")]
    return str(found)


@pytest.mark.stores("sqlite", "redis")
def test_a_secret_shows_nowhere(project):
    project.override(ALLOWED_HOSTS=["testserver"])
    keyed = confidential.options(
        unique=Unique(key="secret"),
        debounce=Debounce(0.001, key="secret"),
        concurrency=Concurrency(1, key="secret"),
        rate_limit=RateLimit(9, per=60, key="secret"),
    )
    ticket = keyed.dispatch(SECRET)
    keyed.options(unique=False, debounce=None, delay=600).dispatch(SECRET)
    ways = ("error", "fail", "skip", "chained", "option")
    flow = dispatch(batch(chain(confidential.job(SECRET, how), confidential.job(SECRET)) for how in ways))
    before = everything_stored(project)
    worker = project.worker()
    assert (ticket.wait(30), ticket.progress.message) == (SECRET, SECRET)
    wait_until(lambda: flow.refresh_from_db() or flow.finished)
    worker.stop()

    operator = staff(*EVERYTHING, "view_hold", "view_batch")
    urls = [FAILED, QUEUED, "/admin/django_jobs/hold/", "/admin/django_jobs/batch/"]
    urls += [f"{FAILED}{failed.pk}/change/" for failed in FailedJob.objects.all()]
    pages = [operator.get(url, follow=True) for url in urls]
    assert [page.status_code for page in pages] == [200] * 8
    assert "sealed" in before
    assert "withheld" in worker.stderr
    for text in (before, everything_stored(project), worker.stdout, worker.stderr, *(page.text for page in pages)):
        assert SECRET not in text
        assert b64encode(SECRET.encode()).decode()[:-4] not in text


def test_a_broken_receiver_does_not_log_the_jobs_error(db, caplog):
    def broken(**details):
        raise RuntimeError

    signals.job_failed.connect(broken, sender=confidential)
    confidential.options(connection="sync").dispatch(SECRET, "fail")
    assert "RuntimeError" in caplog.text
    assert SECRET not in caplog.text


def test_a_job_outlives_a_change_of_key_only_with_the_fallback(db, settings):
    old_key, ticket = settings.SECRET_KEY, confidential.dispatch(SECRET)
    body = QueuedJob.objects.get().envelope
    settings.SECRET_KEY, settings.JOBS = "another", {"UNKNOWN_JOB_WAIT": 0}
    assert Runner("database", Environment()).run("default", body).ending == Ending.FAILED
    assert "SECRET_KEY_FALLBACKS" in FailedJob.objects.get().exception

    settings.SECRET_KEY_FALLBACKS = [old_key]
    FailedJob.objects.get().retry()
    Runner("database", Environment()).run("default", QueuedJob.objects.latest("id").envelope)
    assert ticket.result == SECRET


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography.fernet", None)
    get_cipher.cache_clear()
    with pytest.raises(InvalidOption, match=r"pip install .*\[encryption\]"):
        confidential.options(priority=1).dispatch(SECRET)
