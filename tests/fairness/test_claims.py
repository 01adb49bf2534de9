"""The order of claims against a simple model, and under concurrency."""

import random
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections, transaction

from django_jobs.drivers.base import Outgoing, Return
from django_jobs.testing.fairness_contract import keyed, names_of, push_keyed
from django_jobs.testing.verbs import QUEUE, claim
from tests.admin.reading import statements


def test_random_claims_keep_priority_each_keys_order_and_turns(project):
    driver, chance = project.driver, random.Random(1)
    waiting = defaultdict(list)  # Names, by priority and key.
    passed_over = defaultdict(set)  # The keys that were served since a waiting key's last turn.
    for step in range(60):
        key, priority = chance.choice("abcdx"), chance.choice([0, 0, 0, 1])
        names = [f"{key}{priority}{step:02}{n}" for n in range(chance.randint(1, 8))]
        push_keyed(driver, " ".join(names), priority=priority)
        waiting[priority, key] += names
        limit = chance.randint(1, 7)
        expected = min(limit, sum(map(len, waiting.values())))
        messages = claim(driver, limit)
        assert len(messages) == expected
        for name in names_of(messages):
            served = int(name[1]), name[0]
            assert served[0] == max(level for (level, _), left in waiting.items() if left)
            assert name == waiting[served].pop(0)
            passed_over[served].clear()
            for other in [each for each, left in waiting.items() if left and each != served and each[0] == served[0]]:
                assert served not in passed_over[other]
                passed_over[other].add(served)


def test_concurrent_claims_never_share_a_message_with_a_key(project):
    driver = project.driver
    sent = [f"{key}{number}" for key in "abx" for number in range(100)]
    push_keyed(driver, " ".join(sent))

    def drain(_):
        seen, reserved = [], []
        while reserved := driver.exchange(reserved, [QUEUE], 10).messages:
            seen += names_of(reserved)
        connections.close_all()
        return seen

    with ThreadPoolExecutor(3) as threads:
        seen = [name for share in threads.map(drain, range(3)) for name in share]
    assert sorted(seen + drain(0)) == sorted(sent)


@pytest.mark.stores("postgresql", "mariadb")
def test_an_open_transaction_holds_up_neither_a_dispatch_nor_a_claim_of_its_key(project):
    driver = project.driver
    push_keyed(driver, "b1", priority=1)

    def elsewhere():
        push_keyed(driver, "a2")
        names = names_of(claim(driver))
        connections.close_all()
        return names

    with transaction.atomic(), ThreadPoolExecutor(1) as threads:
        push_keyed(driver, "a1")
        [listed] = driver.waiting(QUEUE, delayed=False, skip=0, limit=1)
        assert driver.take(QUEUE, listed.handle).body == keyed("b1")  # Its row stays locked.
        assert threads.submit(elsewhere).result(timeout=60) == ["a2"]


@pytest.mark.stores("postgresql")
def test_a_queue_without_keys_is_claimed_in_one_round_trip_again(project):
    driver = project.driver
    push_keyed(driver, "a1")
    driver.exchange(claim(driver), [QUEUE], 10)
    push_keyed(driver, "x1 x2")

    with statements() as seen:
        assert len(claim(driver)) == 2

    assert len([sql for sql in seen if not sql.startswith(("PREPARE", "SELECT pg_backend_pid"))]) == 1


@pytest.mark.stores("redis")
def test_redis_keeps_nothing_for_a_key_whose_jobs_have_run(project):
    driver = project.driver
    driver.push([Outgoing(QUEUE, f'{{"n":1,"fair":"{number:012x}"}}') for number in range(1200)])
    assert len(driver.largest_keys(QUEUE, 2000)) == 1200
    driver.put_back([Return(message) for message in claim(driver, 100)])

    driver.exchange(claim(driver, 2000), [QUEUE], 0)

    left = driver.link.run((b"KEYS", f"{driver.prefix}:{{*".encode()))
    assert sorted(key.rpartition(b":")[2] for key in left) == [b"sequence", b"turns"]
