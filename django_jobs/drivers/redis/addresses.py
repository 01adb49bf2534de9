"""Reads URL, SENTINELS and CLUSTER. No message quotes any part of them, since any part may be a password."""

import os
import re
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from django_jobs.conf import ConnectionSettings
from django_jobs.drivers.redis.node import Node
from django_jobs.drivers.redis.topology import Cluster, Sentinels, Topology
from django_jobs.exceptions import InvalidSetting

_SHAPE = (
    "must be like redis://host:6379/0, rediss://user:password@host:6379/0 or unix:///path?db=0. "
    "Write a password with urllib.parse.quote(password, safe='')."
)
_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
# A URL that is shared with a cache may have these options. The driver ignores them, because it needs its own values.
_IGNORED = ("decode_responses", "health_check_interval", "max_connections", "retry_on_error", "retry_on_timeout")


def read_topology(settings: ConnectionSettings, timeout: float) -> Topology:
    label, url = settings.label, settings.params.get("URL", "redis://localhost:6379/0")
    sentinels, cluster = settings.params.get("SENTINELS"), settings.params.get("CLUSTER", False)
    options = _options(f"{label}['URL']", url, timeout, 6379)
    if sentinels is None and cluster is False:
        return Topology(options)
    if sentinels is not None and cluster is not False:
        raise InvalidSetting(f"{label} has both 'SENTINELS' and 'CLUSTER'. Remove one: a cluster needs no sentinels.")
    if "path" in options:
        raise InvalidSetting(f"{label}['URL'] must be redis:// or rediss:// with 'SENTINELS' or 'CLUSTER'.")

    if sentinels is not None:
        service = urlsplit(url).netloc.rpartition("@")[2]  # `hostname` would put the name in lower case.
        if "URL" not in settings.params or not service or ":" in service:
            raise InvalidSetting(
                f"With 'SENTINELS', {label}['URL'] must have the primary's name in place of a host and port, "
                "as in redis://:password@mymaster/0."
            )
        expected = "a list of the sentinels, like ['redis://:password@host:26379', 'host:26379']"
        return Sentinels(options, service, _servers(f"{label}['SENTINELS']", sentinels, expected, timeout, 26379))

    if options.get("db"):
        raise InvalidSetting(f"{label}['URL'] must end in /0: a cluster has one database. Use 'PREFIX' to share it.")
    expected = "True, or a list of more nodes, like ['host:6379']"
    more = [] if cluster is True else _servers(f"{label}['CLUSTER']", cluster, expected, timeout, 6379)
    return Cluster(options, [(each["host"], each["port"]) for each in more])


def _servers(label: str, given: object, expected: str, timeout: float, port: int) -> list[dict[str, Any]]:
    if not given or not isinstance(given, list | tuple):
        raise InvalidSetting(f"{label} must be {expected}.")
    servers = []
    for position, entry in enumerate(given):
        address = f"{entry[0]}:{entry[1]}" if isinstance(entry, list | tuple) and len(entry) == 2 else entry
        if not isinstance(address, str) or not address or address.startswith("unix:"):
            raise InvalidSetting(f"{label} must be {expected}.")
        url = address if "://" in address else f"redis://{address}"
        servers.append(_options(f"{label}[{position}]", url, timeout, port) | {"db": 0})
    return servers


def _options(label: str, url: Any, timeout: float, port: int) -> dict[str, Any]:
    given = _parse(label, url)
    options = {name: value for name, value in given.items() if name not in _IGNORED} | {
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        # redis-py's own retries would push a job again whenever a reply is slow.
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
    }
    if "username" in options and "password" not in options:
        raise InvalidSetting(f"{label} has a user and no password. Write user:password@host, or :password@host.")
    if options.get("connection_class") is redis.SSLConnection:
        # Before version 6, redis-py does not check the host name by default.
        options.setdefault("ssl_check_hostname", options.get("ssl_cert_reqs") != "none")
    if urlsplit(url).query:
        _check_query(label, options)
    return options if "path" in options else {"host": "localhost", "port": port} | options


def _parse(label: str, url: Any) -> dict[str, Any]:
    if isinstance(url, str) and re.match(r"[\w+-]*(sentinel|cluster)[\w+-]*://", url):
        raise InvalidSetting(f"{label} must start with redis:// or rediss://. Add 'SENTINELS' or 'CLUSTER' beside it.")
    try:
        options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
        parts = urlsplit(url)
    except (ValueError, TypeError, AttributeError):
        raise InvalidSetting(f"{label} {_SHAPE}") from None
    # An unquoted / ? or # in a password moves the rest of the URL into the path or query, and redis-py accepts that.
    is_located = parts.path and not parts.hostname if parts.scheme == "unix" else re.fullmatch(r"/?\d*/?", parts.path)
    if not is_located or "#" in url or re.search(r"(^|&)[^=]*@", parts.query):
        raise InvalidSetting(f"{label} {_SHAPE}")
    return options


def _check_query(label: str, options: dict[str, Any]) -> None:
    is_tls = options.get("connection_class") is redis.SSLConnection
    if not is_tls and any(name.startswith("ssl") for name in options):
        raise InvalidSetting(f"{label} has TLS options, so it must start with rediss://.")
    for name in _FILES:
        if name in options and not os.path.exists(options[name]):
            raise InvalidSetting(f"{label} has an {name} that does not exist. Give its absolute path.")
    if options.get("ssl_cert_reqs", "required") not in ("required", "optional", "none"):
        raise InvalidSetting(f"{label} must have an ssl_cert_reqs of required, optional or none, in lower case.")
    try:
        Node(options).new_connection()  # It does not connect yet.
    except (TypeError, ValueError, redis.RedisError):
        raise InvalidSetting(
            f"{label} has an option after the ? that redis-py does not take. "
            f"The usual ones are db, client_name, {', '.join(_FILES)} and ssl_cert_reqs."
        ) from None
