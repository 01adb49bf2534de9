"""Converts between a message's body and its frame, which is the text that the broker stores.

Most bodies are their own frame. A frame has the prefix `~<starts>:<form>:` if it carries a count of starts, is in
base64, or refers to a large body in the database.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

_PREFIXED = re.compile(r"~(\d{0,9}):(?:(text|base64):(.*)|stored:([0-9a-f]{32}):(\d{1,10}))", re.DOTALL)


class Contents(NamedTuple):
    body: str
    starts: int | None = None
    reference: str | None = None  # The key of the attachment that holds the real frame.
    size: int = 0  # The length of that frame.


def wrap(body: str, starts: int | None) -> str:
    """Return a frame that every broker accepts, even for a damaged body: printable ASCII, and never empty."""
    if not (body.isascii() and body.isprintable()):
        return f"{_prefix(starts)}base64:{b64encode(body.encode(errors='surrogatepass')).decode()}"
    return body if starts is None and body[:1] not in "~ " else f"{_prefix(starts)}text:{body}"


def refer(key: str, size: int) -> str:
    return f"{_prefix(None)}stored:{key}:{size}"


def _prefix(starts: int | None) -> str:
    return f"~{'' if starts is None else starts}:"


def unwrap(frame: str) -> Contents:
    """Parse a frame. Text that wrap() did not write is returned unchanged, and a worker stores it as failed."""
    if frame.startswith("~") and (match := _PREFIXED.fullmatch(frame)):
        count, form, text, key, size = match.groups()
        starts = int(count) if count else None
        if key:
            return Contents(frame, starts, key, int(size))
        with suppress(ValueError):
            return Contents(text if form == "text" else b64decode(text).decode(errors="surrogatepass"), starts)
    return Contents(frame)


def references(frames: Iterable[str]) -> list[str]:
    return [key for frame in frames if frame.startswith("~") and (key := unwrap(frame).reference)]
