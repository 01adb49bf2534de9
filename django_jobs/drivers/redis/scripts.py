"""The Lua scripts, and the keys that they work on."""

import os
from functools import lru_cache
from hashlib import sha1
from importlib.resources import files
from typing import NamedTuple

from django_jobs.drivers.redis.node import Command

_FOLDER = files(__package__) / "lua"
LOAD_ALL: list[Command] = []


class Keys(NamedTuple):
    """One queue's keys. lua/shared.lua says what each holds."""

    ready: bytes
    delayed: bytes
    sequence: bytes
    leases: bytes
    overdue: bytes
    starts: bytes
    pushed: bytes
    revoked: bytes
    fair: bytes
    turns: bytes
    claim: bytes  # The prefix of the claims' keys.

    def new_claim(self) -> bytes:
        return b"%b:%b" % (self.claim, os.urandom(8).hex().encode())


class Receipt(NamedTuple):
    claim: bytes
    rank: str


@lru_cache(maxsize=8192)
def keys_of(prefix: str, queue: str) -> Keys:
    return Keys(*(f"{prefix}:{{{queue}}}:{name}".encode() for name in Keys._fields))


class Script:
    def __init__(self, *names: str) -> None:
        source = b"".join((_FOLDER / f"{name}.lua").read_bytes() for name in ("shared", *names))
        self._sha = sha1(source, usedforsecurity=False).hexdigest().encode()
        LOAD_ALL.append((b"SCRIPT", b"LOAD", source))

    def __call__(self, keys: tuple[bytes, ...], *args: bytes) -> Command:
        """Return the command that runs this script."""
        return b"EVALSHA", self._sha, b"%d" % len(keys), *keys, *args


PUSH = Script("push")
PUSHED = Script("pushed")
REVOKE = Script("revoke")
FORGET = Script("forget")
NEXT_DUE = Script("next_due")
EXCHANGE = Script("turns", "exchange")
PUT_BACK = Script("put_back")
RENEW = Script("renew")
MARK_OVERDUE = Script("mark_overdue")
RESCUE = Script("rescue")
STATS = Script("stats")
OLDEST = Script("oldest")
KEY_SIZES = Script("key_sizes")
WAITING = Script("waiting")
TAKE = Script("take")
CLEAR = Script("clear")
