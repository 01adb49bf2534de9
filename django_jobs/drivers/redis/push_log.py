from collections.abc import Callable, Sequence

from django_jobs.drivers.base import Outgoing
from django_jobs.drivers.push_log import KEPT_FOR, PushLog, PushResult
from django_jobs.drivers.redis import scripts
from django_jobs.drivers.redis.link import Link
from django_jobs.drivers.redis.scripts import Script, keys_of
from django_jobs.models.paging import pages

_KEPT_FOR_MS = b"%d" % (KEPT_FOR * 1000)


class RedisPushLog(PushLog):
    def __init__(self, link: Link, prefix: str, push: Callable[[str, Sequence[Outgoing], bytes], int]) -> None:
        self._link = link
        self._prefix = prefix
        self._push = push

    def push(self, queue: str, token: int, messages: Sequence[Outgoing]) -> PushResult:
        return PushResult(self._push(queue, messages, b"%d" % token))

    def pushed(self, queue: str, tokens: Sequence[int]) -> set[int]:
        return self._run(scripts.PUSHED, queue, tokens)

    def revoke(self, queue: str, tokens: Sequence[int]) -> set[int]:
        return self._run(scripts.REVOKE, queue, tokens)

    def forget(self, queue: str, tokens: Sequence[int]) -> None:
        self._run(scripts.FORGET, queue, tokens)

    def _run(self, script: Script, queue: str, tokens: Sequence[int]) -> set[int]:
        # The tokens travel as one string each way, because the client is slow to pack and parse many.
        keys = keys_of(self._prefix, queue)
        commands = [
            script((keys.pushed, keys.revoked), " ".join(map(str, page)).encode(), _KEPT_FOR_MS)
            for page in pages(tokens)
        ]
        return {int(token) for reply in self._link.run_all(commands) for token in reply.split()}
