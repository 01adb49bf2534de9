import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import partial

import django
from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning
from django.db import DEFAULT_DB_ALIAS, connections

from django_jobs.conf import get_settings
from django_jobs.exceptions import InvalidSetting, JobsError


def check_settings(**kwargs: object) -> list[CheckMessage]:
    try:
        get_settings()
    except InvalidSetting as error:
        return [Error(str(error), id="django_jobs.E001")]
    problems: dict[str, CheckMessage] = {}
    for code, check in _checks():
        try:
            check()
        except JobsError as error:
            problems.setdefault(str(error), Error(str(error), id=f"django_jobs.{code}"))
    warnings = (_check_transactions, _check_carriers, _check_retries, _check_routes, _check_unseen_schedules)
    return list(problems.values()) or [message for check in warnings for message in check()]


def check_database_version(databases: Iterable[str] | None = None, **kwargs: object) -> list[CheckMessage]:
    """This check connects to the database, so it has Django's "database" tag. `migrate` runs it."""
    with suppress(InvalidSetting):  # check_settings() reports it.
        connection = connections[get_settings().database]
        is_checked = connection.alias in (databases or ()) and connection.vendor == "mysql"
        if is_checked and not connection.features.has_select_for_update_skip_locked:
            text = f"The database {connection.alias!r} has no SKIP LOCKED, which workers need."
            return [Error(text, hint="Upgrade MariaDB to 10.6 or later.", id="django_jobs.E007")]
    return []


def check_mailers(**kwargs: object) -> list[CheckMessage]:
    # Bypass the lazy settings object. On Django 6.1, it warns about EMAIL_BACKEND even if the project never set it.
    given = vars(settings)["_wrapped"]
    if django.VERSION >= (6, 1) and hasattr(given, "MAILERS"):
        backends = {alias: config.get("BACKEND", "") for alias, config in given.MAILERS.items()}
    else:
        backends = {"default": given.EMAIL_BACKEND}
    problems: list[CheckMessage] = []
    for alias, path in backends.items():
        if str(path).startswith("django_jobs."):  # Only this app's backends are imported and checked.
            from django_jobs.contrib.mail.mailers import follow

            try:
                follow(alias)
            except JobsError as error:
                problems.append(Error(str(error), id="django_jobs.E020"))
    return problems


def _checks() -> Iterator[tuple[str, Callable[[], object]]]:
    # Imported here: this module loads before the models do.
    from django_jobs.core import registry
    from django_jobs.core.context import get_carriers
    from django_jobs.core.options import options_from_settings
    from django_jobs.core.routes import get_routes
    from django_jobs.core.tracing import get_spans
    from django_jobs.db.access import get_dialect
    from django_jobs.dispatching.route import default_route
    from django_jobs.drivers import get_driver
    from django_jobs.features.schedules.declaring import declared, require_workable

    for name in get_settings().connections:
        yield "E002", partial(get_driver, name)
        yield "E003", partial(options_from_settings, name)
    yield "E008", get_routes
    yield "E002", _require_separate_connections
    # Without DATABASES, as when an image is built, Django uses a dummy backend.
    if connections[get_settings().database].settings_dict["ENGINE"] != "django.db.backends.dummy":
        yield "E007", get_dialect
    yield "E004", get_carriers
    yield "E030", get_spans
    for module in get_settings().modules:
        yield "E005", partial(_require_imported, module)
    for definition in registry.definitions():
        yield "E006", partial(default_route, definition)
    for schedule in declared:
        yield "E040", partial(require_workable, schedule)


def _check_transactions() -> Iterator[CheckMessage]:
    """A job commits with its data only while a transaction is open on JOBS["DATABASE"]."""
    own = get_settings().database
    atomic_requests = {alias for alias in connections if connections.settings[alias]["ATOMIC_REQUESTS"]}
    for alias in sorted({DEFAULT_DB_ALIAS, *(() if own in atomic_requests else atomic_requests)} - {own}):
        yield Warning(
            f"A transaction on the database {alias!r} cannot include a job, because JOBS['DATABASE'] is {own!r}. "
            "A crash just after its commit loses the job.",
            hint=f"Set JOBS['DATABASE'] to {alias!r}. Or dispatch inside a transaction on {own!r} as well, with "
            f"ATOMIC_REQUESTS or transaction.atomic(using={own!r}).",
            id="django_jobs.W001",
        )


def _check_carriers() -> Iterator[CheckMessage]:
    """Each carrier must say whether it is part of unique and debounce keys, because neither default is safe."""
    from django_jobs.core import registry
    from django_jobs.core.context import get_carriers
    from django_jobs.dispatching.route import default_route

    options = (default_route(definition).options for definition in registry.definitions())
    matters = any(each["unique"] or each["debounce"] for each in options)
    level, code = (Error, "E010") if matters else (Warning, "W010")
    for name, carrier in get_carriers().items():
        if not hasattr(carrier, "scopes_keys"):
            yield level(
                f"The carrier {name!r} in JOBS['CONTEXT'] must say whether unique and debounce depend on its value.",
                hint="Set scopes_keys = True on a tenant's carrier, so that two tenants' jobs are never duplicates. "
                "Set scopes_keys = False for a value such as a request id, which would turn unique and debounce off.",
                id=f"django_jobs.{code}",
            )


def _check_retries() -> Iterator[CheckMessage]:
    from django_jobs.core import registry
    from django_jobs.dispatching.route import default_route

    for definition in registry.definitions():
        if definition.own_options.get("retry_on") and default_route(definition).options["tries"] == 1:
            yield Warning(
                f"{definition.path} sets retry_on but is never retried, because it inherits tries=1.",
                hint="Give the job its own tries. The first run counts as a try.",
                id="django_jobs.W011",
            )


def _check_routes() -> Iterator[CheckMessage]:
    from django_jobs.core import registry
    from django_jobs.core.routes import unmatched_patterns

    for pattern in unmatched_patterns():
        close = get_close_matches(pattern, registry.names(), n=1)
        yield Warning(
            f"JOBS['ROUTES'] has the pattern {pattern!r}, which matches no job.",
            hint="A pattern must match a job's whole name, and * stands for any text."
            + "".join(f" The closest name is {name!r}." for name in close),
            id="django_jobs.W008",
        )


def _check_unseen_schedules() -> Iterator[CheckMessage]:
    from django_jobs.features.schedules.unimported import modules_with_unseen_schedules

    for module in modules_with_unseen_schedules():
        yield Warning(
            f"{module} calls schedule(), but is not imported at start-up, so no worker will run its schedules.",
            hint=f"Move the call to the app's jobs.py, or add {module!r} to JOBS['MODULES'].",
            id="django_jobs.W042",
        )


def _require_imported(module: str) -> None:
    if module not in sys.modules:
        raise InvalidSetting(f"JOBS['MODULES'] names {module!r}, and there is no such module.")


def _require_separate_connections() -> None:
    from django_jobs.drivers import get_driver

    owners: dict[Hashable, str] = {}
    for each in get_settings().connections.values():
        place = get_driver(each.name).place
        if place and (owner := owners.setdefault(place, each.name)) != each.name:
            raise InvalidSetting(f"{each.label} would share the queues of {owner!r}. Give it a 'PREFIX' of its own.")
