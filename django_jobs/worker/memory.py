import mmap
import sys
from contextlib import suppress
from pathlib import Path


def resident_mib(pid: int) -> float:
    """Return a process's resident size, or 0 if it has exited. psutil is a dependency on systems other than Linux."""
    with suppress(Exception):
        if sys.platform == "linux":
            return int(Path(f"/proc/{pid}/statm").read_bytes().split()[1]) * mmap.PAGESIZE / 2**20
        import psutil

        return psutil.Process(pid).memory_info().rss / 2**20
    return 0
