import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# Windows cannot fork, and macOS's system libraries may crash in a forked child.
CAN_FORK_SAFELY = hasattr(os, "fork") and sys.platform != "darwin"


@dataclass(frozen=True)
class WorkerConfig:
    """An executor unpickles this before Django is set up, so it holds plain values only."""

    connection: str
    queues: tuple[str, ...]  # Names and patterns.
    job_options: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, int] = field(default_factory=dict)  # If empty, the queues are in strict order.
    min_processes: int = 1
    max_processes: int = 1
    threads: int = 1
    start_method: str = "spawn"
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
        """How many executors can exist at once. A retiring executor may overlap with its replacement."""
        return 2 * self.max_processes
