"""Every route and API key, held in memory, so that no request waits for a query to find them."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from django.db import connection, transaction
from django.db.models import CharField
from django.db.models.expressions import RawSQL

from routes_app.config import Caller, RouteConfig, caller_of, config_of
from routes_app.models import ApiKey, Route
from routes_app.postgres import trials
from routes_app.postgres.connections import Connection, pulse
from routes_app.secrets import keyring

log = logging.getLogger(__name__)

_CHANNEL = "relay_configuration"
_POLL_S = 1.0
_SET_NAME = "SELECT set_config('application_name', %s, false)"
# A row's xmin changes whenever it is written, by whatever means.
_VERSIONS = """
    SELECT (SELECT md5(string_agg(id || ':' || xmin, ',')) FROM routes_app_apikey),
           (SELECT md5(string_agg(id || ':' || xmin, ',')) FROM routes_app_encryptionkey),
           (SELECT md5(string_agg(id || ':' || xmin, ',')) FROM routes_app_route)
"""


class Snapshot:
    """Each table is replaced whole, so readers on other threads need no lock."""

    def __init__(self) -> None:
        self.routes: dict[int, RouteConfig] = {}
        self.callers: dict[str, Caller] = {}
        # Called, on whichever thread refreshed, with the routes that are new or changed.
        self.on_routes_changed: Callable[[list[int]], object] = lambda ids: None
        # When this process last learned that a route or an account had changed.
        self.changed_at = 0.0
        self._by_name: dict[str, RouteConfig] = {}
        self._route_versions: dict[int, str] = {}
        self._table_versions: list[object] = [object()] * 3
        self._lock = threading.Lock()

    def route(self, name: str) -> RouteConfig | None:
        return self._by_name.get(name.lower())

    def route_for(self, caller: Caller, name: str) -> RouteConfig | None:
        """A key held to some routes is refused for any other name, and can't tell which exist."""
        route = self.route(name)
        caller.require_route(route.id if route else None)
        return route

    def refresh(self) -> None:
        loaders = (self._load_callers, keyring.load, self._load_routes)
        with connection.cursor() as cursor, self._lock:
            cursor.execute(_VERSIONS)
            for table, version in enumerate(cursor.fetchone()):
                if version != self._table_versions[table]:
                    loaders[table]()
                    self._table_versions[table] = version

    def refresh_outside_django(self) -> None:
        """For threads that are not in a Django request, where nothing frees the connection."""
        try:
            self.refresh()
        finally:
            connection.close()

    def note_change(self) -> None:
        self.changed_at = time.monotonic()

    def keep_fresh(self) -> None:
        self.refresh_outside_django()
        # Before anything is set on a session, where another program would inherit it.
        if trials.shares_sessions(connection_parameters()):
            raise SystemExit(f"Error: {trials.SHARED_SESSIONS}")
        pulse.keep_feeling(connection_parameters())
        threading.Thread(target=self._watch, name="snapshot", daemon=True).start()

    def _load_callers(self) -> None:
        self.callers = {key.hash: caller_of(key) for key in ApiKey.objects.filter(revoked_at=None)}

    def _load_routes(self) -> None:
        versioned = Route.objects.annotate(version=RawSQL("xmin::text", [], CharField()))
        versions = dict(versioned.values_list("id", "version"))
        changed = [
            id for id, version in versions.items() if self._route_versions.get(id) != version
        ]
        routes = {id: route for id, route in self.routes.items() if id in versions}
        routes |= {route.id: config_of(route) for route in Route.objects.filter(id__in=changed)}
        self.routes, self._route_versions = routes, versions
        self._by_name = {
            name.lower(): route
            for route in routes.values()
            for name in (route.alias, route.name)
            if name
        }
        self.note_change()
        self.on_routes_changed(changed)

    def _watch(self) -> None:
        last_error = ""
        while True:
            try:
                self._refresh_on_every_change(after_failure=bool(last_error))
            except Exception as error:
                if last_error != (last_error := type(error).__name__):
                    log.warning("Can't read routes and keys; using the last known: %s", error)
                time.sleep(_POLL_S / 2)

    def _refresh_on_every_change(self, *, after_failure: bool) -> None:
        with Connection.connect(**connection_parameters(), autocommit=True) as listener:
            if after_failure:
                # Those pooled before a restart of PostgreSQL are dead, and this notices first.
                connection.pool.drain()  # type: ignore[attr-defined]
            listener.execute(f"LISTEN {_CHANNEL}")
            while True:
                self.refresh_outside_django()
                # A rotation waits until every process shows that it has the new secret.
                listener.execute(_SET_NAME, [keyring.as_holder()])
                list(listener.notifies(timeout=_POLL_S, stop_after=1))


def connection_parameters() -> dict[str, Any]:
    """Django's database, for the connections that Relay opens beside Django's own."""
    database = connection.settings_dict
    options = {name: value for name, value in database["OPTIONS"].items() if name != "pool"}
    return {"dbname": database["NAME"], **options}


def note_account_change(**_: object) -> None:
    """Other processes read an account afresh within a second anyway."""
    transaction.on_commit(snapshot.note_change)


def announce_change(**_: object) -> None:
    """Has every process refresh once the current transaction commits."""
    with connection.cursor() as cursor:
        cursor.execute(f"NOTIFY {_CHANNEL}")


snapshot = Snapshot()
