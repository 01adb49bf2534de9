import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# macOS's system libraries crash in a forked child, and Windows cannot fork.
DEFAULT_START_METHOD = "fork" if hasattr(os, "fork") and sys.platform != "darwin" else "spawn"


@dataclass(frozen=True)
class WorkerConfig:
    """A spawned executor unpickles this before Django is set up, so it holds plain values only."""

    connection: str
    queues: tuple[str, ...]
    job_options: Mapping[str, Any] = field(default_factory=dict)
    min_processes: int = 1
    max_processes: int = 1
    threads: int = 1
    start_method: str = DEFAULT_START_METHOD
    sleep: float = 1.0
    once: bool = False
    stop_when_empty: bool = False
    max_jobs: int | None = None
    max_time: float | None = None
    memory: int | None = None  # In MiB.
    grace: float | None = None
    health_file: str | None = None
    json: bool = False

    @property
    def max_executors(self) -> int:
        """Executors that can exist at once: one that is retiring may overlap with its successor."""
        return 2 * self.max_processes
