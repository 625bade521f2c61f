"""Celery's way to Redis: to the server that the rest of Relay uses, through failovers too."""

import ssl
from typing import Any
from urllib.parse import quote

from relay_project import config, lean_imports  # noqa: F401

# isort: split
from kombu.transport import redis as transport

from delivery.storage.redis_address import address_of
from delivery.storage.redis_failover import following


def broker_settings(url: str) -> dict[str, Any]:
    """The server that redis-py finds at `url`, in the words of Celery, which reads URLs its way."""
    scheme, options, primary = address_of(url)
    user, password = (quote(options.get(name, ""), safe="") for name in ("username", "password"))
    login, db = f"{user}:{password}@" if user or password else "", options.get("db", 0)
    if scheme == "unix":
        return {"broker_url": f"redis+socket://{login}{quote(options['path'])}?virtual_host={db}"}
    host, port = options.get("host", "localhost"), options.get("port", 6379)
    if primary:
        host, port = primary.sentinels[0]  # only for show: each connection finds the primary
    host = f"[{host}]" if ":" in host else host
    broker: dict[str, Any] = {"broker_url": f"{scheme}://{login}{host}:{port}/{db}"}
    if scheme == "rediss":
        # Celery's own default is to verify nothing.
        given = {name: value for name, value in options.items() if name.startswith("ssl_")}
        broker["broker_use_ssl"] = {"ssl_cert_reqs": ssl.CERT_REQUIRED, **given}
    return broker


class Channel(transport.Channel):
    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        parameters: dict[str, Any] = super()._connparams(asynchronous)  # type: ignore[misc]
        primary = address_of(config.redis_url()).primary
        return parameters | {"connection_class": following(parameters["connection_class"], primary)}


class Transport(transport.Transport):
    Channel = Channel
