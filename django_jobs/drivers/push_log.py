"""An optional part of a driver, which lets a dispatcher push its jobs without first claiming their outbox rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from django_jobs.drivers.base import Outgoing

KEPT_FOR = 7 * 86400  # Seconds. An entry that nobody removes stays at least this long.


class PushResult(IntEnum):
    REVOKED = 0  # Nothing was pushed.
    PUSHED = 1
    SWEEP_IS_DUE = 2  # The messages were pushed, and no worker is removing the rows of earlier pushes.


class PushLog(ABC):
    """Records, in the broker, whether each token was pushed or revoked. Whichever comes first excludes the other."""

    @abstractmethod
    def push(self, queue: str, token: int, messages: "Sequence[Outgoing]") -> PushResult:
        """Push up to `abilities.batch` messages and record their token, in one atomic step."""

    @abstractmethod
    def pushed(self, queue: str, tokens: Sequence[int]) -> set[int]:
        """Return those of the tokens that have been pushed."""

    @abstractmethod
    def revoke(self, queue: str, tokens: Sequence[int]) -> set[int]:
        """Refuse any later push of the tokens. Return those that have not been pushed."""

    @abstractmethod
    def forget(self, queue: str, tokens: Sequence[int]) -> None:
        """Remove these pushed tokens, and all that are older than KEPT_FOR. Their rows must be deleted first."""
