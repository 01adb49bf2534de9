"""The ways to reach one Redis, and the mistakes that people make in describing them."""

import re
from urllib.parse import quote

import pytest
import redis

from django_jobs.checks import check_settings
from django_jobs.drivers.base import Return
from django_jobs.drivers.redis.node import Node
from django_jobs.exceptions import StoreUnavailable
from django_jobs.testing.contract import bodies, claim, eventually, outlive_lease, push
from tests.sample.jobs.basic import mark
from tests.support.processes import ROOT
from tests.support.servers import HOST, Redis
from tests.support.servers.redis_groups import SelfSignedRedis, TlsRedis

pytestmark = pytest.mark.stores("redis")
PASSWORD = "p/a?s#s@w:rd"


def use_every_verb(driver, *, wakes=True):
    assert driver.wait(["default"], 0.01) is wakes
    assert not driver.wait(["default"], 0.01)
    push(driver, "a")
    assert driver.wait(["default"], 10 if wakes else 0.01) is wakes
    held = claim(driver, queues=["empty", "default"])
    assert driver.renew(held, starting=True) == []
    driver.put_back([Return(held[0], "b")])
    assert driver.queues() == ["default"]
    assert driver.oldest(["default"]) == {"default": ["b"]}
    assert list(driver.peek("default")) == ["b"]
    driver.exchange(claim(driver), ["default"], 0)
    push(driver, "c", delay=600)
    assert (driver.rescue(["default"]), driver.stats("default"), driver.clear("default")) == (0, (0, 1, 0), 1)
    assert "appendonly" in driver.risks()[0]


def test_tls_trusts_only_the_given_authority(project, journal):
    server = project.own_server(TlsRedis)
    use_every_verb(project.driver)
    mark.dispatch("a")
    project.drain()
    assert journal.labels() == ["a"]

    project.use_broker(server, URL=server.url.partition("&ssl_ca_certs")[0])
    with pytest.raises(StoreUnavailable, match="certificate verify failed"):
        push(project.driver, "b")


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("", "self.signed certificate"),
        ("ssl_ca_certs={certificate}", "mismatch"),
        ("ssl_ca_certs={certificate}&ssl_check_hostname=false", None),
        ("ssl_cert_reqs=none", None),
    ],
)
def test_a_self_signed_certificate_for_another_host_must_be_accepted_explicitly(project, options, error):
    server = project.own_server(SelfSignedRedis)
    project.use_broker(server, URL=f"{server.url}?{options.format(certificate=server.directory / 'crt')}")

    if error:
        with pytest.raises(StoreUnavailable, match=error):
            push(project.driver, "a")
    else:
        use_every_verb(project.driver)


def test_a_unix_socket_with_a_password_and_a_cache_s_options(project):
    server = project.own_server(lambda: Redis(unixsocket="redis.sock", requirepass=PASSWORD))
    options = "db=2&decode_responses=True&protocol=3&max_connections=1"
    project.use_broker(server, URL=f"unix://:{quote(PASSWORD, safe='')}@{server.directory}/redis.sock?{options}")
    use_every_verb(project.driver)


@pytest.mark.parametrize("has_channels", [True, False])
def test_the_documented_acl_rule_is_enough(project, journal, has_channels):
    server = project.own_server()
    rule = re.search(r"^ACL SETUSER .*", (ROOT / "docs/redis.md").read_text(), re.MULTILINE)[0].split()
    with redis.Redis.from_url(server.url) as admin:
        admin.execute_command(*(word for word in rule if has_channels or not word.startswith("&")))
    url = f"redis://jobs:password@{HOST}:{server.port}/3"
    project.use_broker(server, URL=url, PREFIX="django_jobs")
    project.configure(LEASE=1)

    use_every_verb(project.driver, wakes=has_channels)
    mark.dispatch("a")
    claim(project.driver)
    project.driver.put_back([Return(message) for message in outlive_lease(project.driver)])
    project.drain()
    assert journal.labels() == ["a"]

    project.use_broker(server, URL=url, PREFIX="other")
    with pytest.raises(StoreUnavailable, match="ACL rule"):
        push(project.driver, "b")


def test_fifty_queues_cost_two_round_trips(project, monkeypatch):
    driver, queues = project.driver, [f"q{number}" for number in range(50)]
    for queue in queues:
        push(driver, "later", queue=queue, delay=600)
    push(driver, "a", "b", queue="q49")
    held = claim(driver, 1, queues)
    trips, send = [], Node.send
    monkeypatch.setattr(Node, "send", lambda node, *sent: trips.append(node) or send(node, *sent))

    held = driver.exchange(held, queues, 10).messages
    assert (bodies(held), len(trips)) == (["b"], 2)
    messages, next_due = driver.exchange(held, queues, 10)
    assert (messages, 500 < next_due < 601, len(trips)) == ([], True, 3)
    assert (driver.rescue(queues), len(trips)) == (0, 4)

    assert driver.stats("q49") == (0, 1, 0)
    push(driver, "due", queue="q7", delay=0.01)
    assert bodies(eventually(lambda: claim(driver, 10, queues))) == ["due"]


@pytest.mark.parametrize(
    ("params", "fix"),
    [
        ({"URL": "redis://:hunter2/x@localhost"}, "quote(password"),
        ({"URL": "redis://:12/hunter2@localhost"}, "quote(password"),
        ({"URL": "redis://:12#hunter2@localhost"}, "quote(password"),
        ({"URL": "redis://:12?hunter2@localhost"}, "quote(password"),
        ({"URL": "redis://:hunter2@localhost/jobs"}, "redis://host:6379/0"),
        ({"URL": "unix://run/redis.sock"}, "unix:///path"),
        ({"URL": "redis://hunter2@localhost"}, ":password@host"),
        ({"URL": "redis://:hunter2@localhost?ssl=true"}, "rediss://"),
        ({"URL": "rediss://:hunter2@localhost?ssl_ca_certs=missing.crt"}, "ssl_ca_certs that does not exist"),
        ({"URL": "rediss://:hunter2@localhost?ssl_cert_reqs=CERT_NONE"}, "required, optional or none"),
        ({"URL": "redis://localhost?pasword=hunter2"}, "does not take"),
        ({"URL": "sentinel://:hunter2@localhost:26379"}, "'SENTINELS'"),
        ({"SENTINELS": ["localhost"]}, "mymaster"),
        ({"URL": "redis://:hunter2@localhost:26379", "SENTINELS": ["localhost"]}, "mymaster"),
        ({"URL": "redis://main", "SENTINELS": "redis://:hunter2@localhost"}, "a list of the sentinels"),
        ({"URL": "redis://main", "SENTINELS": []}, "a list of the sentinels"),
        ({"URL": "redis://main", "SENTINELS": ["localhost:hunter2"]}, "['SENTINELS'][0]"),
        ({"SENTINELS": ["localhost"], "CLUSTER": True}, "Remove one"),
        ({"URL": "redis://:hunter2@localhost/1", "CLUSTER": True}, "must end in /0"),
        ({"URL": "unix:///run/redis.sock", "CLUSTER": True}, "redis:// or rediss://"),
        ({"CLUSTER": "redis://:hunter2@localhost"}, "True, or a list"),
    ],
)
def test_a_wrong_setting_names_its_fix_and_no_password(settings, params, fix):
    settings.JOBS = {"CONNECTIONS": {"main": {"DRIVER": "redis", **params}}}
    [problem] = check_settings()
    assert fix in problem.msg
    assert "hunter2" not in problem.msg
