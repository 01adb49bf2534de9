"""Drivers move opaque envelopes in and out of a store. Everything else is written once, above them."""

from collections.abc import Callable
from contextlib import suppress

from django.utils.module_loading import import_string

from django_jobs import parsing
from django_jobs.conf import ConnectionSettings, cached_from_settings, get_settings, get_startup_settings
from django_jobs.drivers.base import Driver
from django_jobs.drivers.null import DisconnectedBroker
from django_jobs.exceptions import InvalidSetting
from django_jobs.private_apis import is_test_run

_BUILT_IN = {
    "beanstalkd": "django_jobs.drivers.beanstalkd.driver.BeanstalkdDriver",
    "database": "django_jobs.drivers.database.driver.DatabaseDriver",
    "redis": "django_jobs.drivers.redis.driver.RedisDriver",
    "sqs": "django_jobs.drivers.sqs.driver.SqsDriver",
}
# fake() adds a factory here. The last factory creates the driver of every connection.
stand_ins: list[Callable[[ConnectionSettings], Driver]] = []
# In an executor that a test has started: the connections that are disconnected in the test's own process.
disconnected_by_caller: set[str] = set()


def register_driver(name: str, path: str) -> None:
    """Give a short name to a driver class that lives in a higher layer."""
    _BUILT_IN[name] = path


def get_driver(connection: str) -> Driver:
    """Return the process's driver for a connection. Creating a driver does no I/O."""
    return _driver_for_tests(connection) if is_test_run() else _driver(connection)


def disconnected_connections() -> list[str]:
    """Return the connections that this process must not reach, because it is running tests."""
    names = get_settings().connections if is_test_run() else ()
    return [name for name in names if isinstance(get_driver(name), DisconnectedBroker)]


@cached_from_settings
def _driver(connection: str) -> Driver:
    settings = get_settings().connection(connection)
    driver = stand_ins[-1](settings) if stand_ins else _create(settings)
    return DisconnectedBroker(driver) if connection in disconnected_by_caller else driver


@cached_from_settings
def _driver_for_tests(connection: str) -> Driver:
    """Tests use a database of their own, so their jobs must not reach the workers of the project's real brokers."""
    driver, settings = _driver(connection), get_settings().connection(connection)
    if driver.joins_transactions or driver.in_process or settings.use_in_tests:
        return driver
    for real in get_startup_settings().connections.values():
        if real.driver == settings.driver and not real.use_in_tests:
            with suppress(InvalidSetting):  # No worker can be using a connection whose settings are wrong.
                if real.params == settings.params or (driver.place and driver.place == _create(real).place):
                    return DisconnectedBroker(driver)
    return driver  # The test has named a broker of its own.


def _create(settings: ConnectionSettings) -> Driver:
    label = f"{settings.label}['DRIVER'] is {settings.driver!r}"
    if settings.driver not in _BUILT_IN and "." not in settings.driver:
        raise InvalidSetting(f"{label}, which is not a known driver. {parsing.suggestion(settings.driver, _BUILT_IN)}")
    try:
        driver_class = import_string(_BUILT_IN.get(settings.driver, settings.driver))
    except ImportError as error:
        if settings.driver not in _BUILT_IN:
            raise InvalidSetting(f"{label}, which cannot be imported: {error}") from error
        raise InvalidSetting(f"{label}, {parsing.needs_extra(settings.driver, error)}") from error
    if not (isinstance(driver_class, type) and issubclass(driver_class, Driver)):
        raise InvalidSetting(f"{label}, which is not a subclass of django_jobs.drivers.base.Driver.")
    return driver_class(settings)
