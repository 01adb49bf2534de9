from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from django_jobs.core.definition import BoundJob
from django_jobs.core.options import OptionValues

if TYPE_CHECKING:
    from django_jobs.models import Batch


class Composite(ABC):
    """What dispatch() takes besides a job: a chain or a batch."""

    name: str

    @abstractmethod
    def launch(self, options: OptionValues, headers: Mapping[str, Any]) -> Batch:
        """Dispatch it. Every job in it gets the options and the headers."""

    @abstractmethod
    def repeatable(self) -> Composite:
        """Return a copy that can be launched many times, even if the members came from a generator."""

    @abstractmethod
    def jobs(self) -> Iterator[BoundJob]:
        """Yield every job in it, callbacks included."""
