"""Finds the symlinks that a deploy swaps. The kernel has already resolved them in the working directory."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


class ReleaseLinks:
    """The links that lead to a directory or to its parents. Find them at start, before a deploy changes them."""

    def __init__(self, directory: Path, named_paths: Iterable[str]) -> None:
        self.warnings: list[str] = []
        self._links: list[tuple[Path, Path]] = []  # Target and link, deepest target first.
        named = [part for path in map(Path, named_paths) if path.is_absolute() for part in (path, *path.parents)]
        named = [path for path in named if os.path.islink(path)]
        nearby = [link for parent in directory.parents for link in _links_in(parent)]
        for target in (directory, *directory.parents[:-1]):
            found = [link for link in _leading_to(target, nearby) if _looks_like_a_deploy(link, target)]
            chosen = _leading_to(target, named)[:1] or [link for link in found if link.name == "current"] or found
            if len(chosen) == 1:
                self._links.append((target, chosen[0]))
            elif chosen:
                self.warnings.append(
                    f"Several links lead to {target}: {', '.join(map(str, chosen))}. For queue_restart to follow "
                    "one, start the worker by a full path through it."
                )

    def unresolve(self, text: str) -> str:
        """Put the links back into a path, a list of paths or a --flag=path."""
        for target, link in self._links:
            whole_path = rf"(?:^|(?<=[={os.pathsep}])){re.escape(str(target))}(?=$|[{re.escape(os.sep)}{os.pathsep}])"
            text = re.sub(whole_path, str(link).replace("\\", r"\\"), text)
        return text


def _looks_like_a_deploy(link: Path, target: Path) -> bool:
    """Recognize links such as current -> anything, live -> releases/2 and shop -> shop-2."""
    is_versioned = link.parent == target.parent and target.name.startswith(link.name)
    return link.name == "current" or link.parent == target.parent.parent or is_versioned


def _leading_to(target: Path, links: list[Path]) -> list[Path]:
    return [link for link in links if target not in link.parents and os.path.realpath(link) == str(target)]


def _links_in(directory: Path) -> Iterator[Path]:
    with suppress(OSError):
        # Skip a directory that anyone can write to, or any user could choose the code that runs next.
        if not directory.stat().st_mode & stat.S_IWOTH:
            with os.scandir(directory) as entries:
                yield from sorted(Path(entry.path) for entry in entries if entry.is_symlink())
