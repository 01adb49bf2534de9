"""JOBS["ROUTES"], which gives options to jobs by their names."""

import sys
from fnmatch import fnmatchcase
from functools import reduce
from importlib.util import find_spec
from pkgutil import iter_modules

from django_jobs.conf import cached_from_settings, get_settings
from django_jobs.core import registry
from django_jobs.core.options import OptionValues, layer, parse_options
from django_jobs.exceptions import InvalidOption, InvalidSetting


@cached_from_settings
def get_routes() -> dict[str, OptionValues]:
    """Return the options of each pattern. The pattern that wins over all others comes last."""
    settings = get_settings()
    routes: dict[str, OptionValues] = {}
    by_precedence = sorted(settings.routes, key=_specificity, reverse=True)  # Equals keep their order.
    for pattern in reversed(by_precedence):
        label = f"JOBS['ROUTES'][{pattern!r}]"
        routes[pattern] = parse_options(settings.routes[pattern], label)
        try:
            settings.connection(routes[pattern].get("connection"))
        except InvalidSetting as error:
            raise InvalidOption(f"{label}: {error}") from None
    return routes


def _specificity(pattern: str) -> tuple[int, int]:
    wildcards = pattern.count("*")
    return len(pattern) - wildcards, -wildcards


def routed_options(name: str) -> OptionValues:
    """Return the options that the routes give to this name. It need not be the name of a declared job."""
    matching = (options for pattern, options in get_routes().items() if fnmatchcase(name, pattern))
    return reduce(layer, matching, {})


def unmatched_patterns() -> list[str]:
    """Return the patterns that match no job. One that may match a job which is declared later is left out."""
    routes = get_settings().routes
    names = registry.names() if routes else []
    return [
        pattern
        for pattern in routes
        if not (any(fnmatchcase(name, pattern) for name in names) or _may_match_later(pattern))
    ]


def _may_match_later(pattern: str) -> bool:
    """Whether the pattern is for calls, or starts with the path of a module that is not imported yet."""
    if pattern == "*" or pattern.startswith(registry.CALL_PREFIX):
        return True
    parts = pattern.split(".")
    for length, part in enumerate(parts, 1):
        path = ".".join(parts[:length])
        if not part.isidentifier():
            return length > 1 and _has_unimported_modules(".".join(parts[: length - 1]), part)
        if path not in sys.modules:
            return find_spec(path) is not None
        if not hasattr(sys.modules[path], "__path__"):
            break
    return False


def _has_unimported_modules(package: str, pattern: str) -> bool:
    names = (module.name for module in iter_modules(sys.modules[package].__path__))
    return any(fnmatchcase(name, pattern) and f"{package}.{name}" not in sys.modules for name in names)
