"""A caller's request, the same for calls and jobs: what is kept of it and what is sent on."""

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

import msgspec
from msgspec import Struct
from yarl import URL

from delivery.gate import Lane, account_lane_id
from delivery.sending.front_proxies import without_front_proxy
from delivery.sending.partitions import credential, partitioner
from delivery.sending.strands import Strand, limits_for
from routes_app.auth import relay_key_in
from routes_app.config import RouteConfig
from routes_app.headers import SET_BY_RELAY, TOKEN
from routes_app.limits import RateLimit
from routes_app.presets import PRESETS
from routes_app.problems import Problem, invalid
from routes_app.secrets import keyring

# Names in lower case; values as their bytes, one character each.
HeaderList = list[tuple[str, str]]
# By lower-case name: the header as it is sent.
OwnHeaders = dict[str, tuple[str, str]]

MAX_IDEMPOTENCY_KEY = 255
_CLIMB = re.compile(r"[/\\]\.\.(?:[/\\;?#\x00-\x20]|$)")


class Request(Struct, array_like=True):
    """Jobs are stored in this shape: add fields at the end, with defaults."""

    method: str
    # Below the route's destination, and still percent-encoded, like the query.
    path: str
    query: str
    # The private X-Relay-* headers are still among these.
    headers: HeaderList
    body: bytes
    # False in jobs that were stored before a front proxy's headers were dropped on arrival.
    screened: bool = False

    def __repr__(self) -> str:
        return f"<{self.method} request>"  # the rest is secret

    def seal(self) -> bytes:
        return keyring.seal(msgspec.msgpack.encode(self))

    @staticmethod
    def unseal(sealed: bytes) -> "Request":
        request = _decoder.decode(keyring.unseal(sealed))
        if not request.screened:
            request.headers = without_front_proxy(request.headers)
        return request

    def header(self, wanted: str) -> str | None:
        for name, value in self.headers:
            if name == wanted:
                return value
        return None

    def with_headers(self, headers: Iterable[tuple[str, str]]) -> "Request":
        """A copy in which these replace any of the same name."""
        new = {name.lower(): value for name, value in headers}
        kept = [header for header in self.headers if header[0] not in new]
        return msgspec.structs.replace(self, headers=[*kept, *new.items()])


_decoder = msgspec.msgpack.Decoder(Request)


def new_request(method: str, path: str, query: str, headers: HeaderList, body: bytes) -> Request:
    """Checks what a caller gave, and drops what was meant for Relay or for this connection.

    Headers that came over HTTP must have been through `without_front_proxy`.
    """
    if method in ("TRACE", "CONNECT"):
        raise Problem(405, "method_not_allowed", f"Relay doesn't pass {method} on.")
    if not TOKEN.fullmatch(method):
        raise invalid(f"{method[:50]!r} is not an HTTP method.")
    if climbs(path):
        raise invalid("The path holds '..', which could climb above the route's destination.")
    path = "" if path == "/" else path
    request = Request(method, path, query, _end_to_end(headers), body, screened=True)
    if (key := request.header("x-relay-idempotency-key")) is not None:
        return request.with_headers([("idempotency-key", key)])
    return request


def climbs(path: str) -> bool:
    """Whether some server would read a `..` segment in it, if only after decoding it twice."""
    return ("." in path or "%" in path) and bool(_CLIMB.search(unquote(unquote(path))))


def idempotency_key(request: Request) -> str | None:
    key = request.header("idempotency-key")
    if key is None:
        return None
    # The standard quotes the key and most programs don't; both mean the same.
    if len(key) > 1 and key[0] == key[-1] == '"':
        key = key[1:-1]
    if not 0 < len(key) <= MAX_IDEMPOTENCY_KEY:
        raise invalid(f"An idempotency key has 1 to {MAX_IDEMPOTENCY_KEY} characters.")
    return key


def outgoing_headers(
    route: RouteConfig, request: Request, added: OwnHeaders | None = None
) -> HeaderList:
    """The caller's headers, under the route's, under those that Relay adds to this attempt."""
    own = route.headers | added if added else route.headers
    passed = [h for h in request.headers if h[0] not in own and not h[0].startswith("x-relay-")]
    return [*passed, *own.values()]


def callers_own_headers(route: RouteConfig, request: Request) -> HeaderList:
    """Those that the route doesn't replace: only they tell one caller's quota from another's."""
    if not (route.headers or route.auth):
        return request.headers
    replaced = route.auth.scheme.replaced_headers if route.auth else ()
    return [h for h in request.headers if h[0] not in route.headers and h[0] not in replaced]


def target_of(route: RouteConfig, request: Request) -> str:
    """Where it goes at the upstream, less a signature in its query that the route replaces."""
    query = request.query
    if route.auth and (replaced := route.auth.scheme.replaced_query):
        query = "&".join(pair for pair in query.split("&") if not replaced.match(pair))
    return route.destination.target(request.path, query)


def lane_id_of(route: RouteConfig, request: Request) -> int:
    target = target_of(route, request)
    partition = partitioner(route.provider, route.partition_by)
    identity = partition(request.method, target, callers_own_headers(route, request), request.body)
    lane_id = _lane_id(route.id, identity)
    return account_lane_id(lane_id, route.account.id) if route.account else lane_id


def lane_of(route: RouteConfig, lane_id: int, strand: Strand | None = None) -> Lane:
    """The gate's lane. An account's jobs always queue apart, but `partition_by` may join them."""
    if lane_id < 0 and not route.pool and _joins_accounts(route.partition_by):
        lane_id = account_lane_id(lane_id, route.id) % 2**63
    limits = route.rate_limits
    own_limits: tuple[RateLimit, ...] = ()
    if route.has_selective_limits:
        limits = tuple(limit for limit in limits if not limit.is_selective)
        own_limits = limits_for(route, lane_id, strand.limit_key) if strand else ()
    return Lane(
        route_id=route.id,
        id=lane_id,
        rate_limits=limits,
        max_concurrency=route.max_concurrency,
        pause_ceiling_s=route.job_policy.ceiling_s,
        host=_host_id(route.destination.origin_text) if route.partition_by is None else 0,
        endpoint=strand.endpoint if strand and route.learns_endpoints else 0,
        own_limits=own_limits,
    )


def with_credential(lane: Lane, route: RouteConfig, request: Request) -> Lane:
    """Names whose request it is, where the provider may tell all of that credential's to wait."""
    if not (lane.host and PRESETS[route.provider].has_global_limit):
        return lane
    target = route.destination.target(request.path, request.query)
    return as_sent(lane, target, outgoing_headers(route, request))


def as_sent(lane: Lane, target: str, headers: HeaderList) -> Lane:
    """With the credential that the upstream sees."""
    whose = keyring.digest_id(b"credential:" + credential(target, headers))
    return msgspec.structs.replace(lane, credential=whose)


@lru_cache(maxsize=64)
def _lane_id(route_id: int, identity: bytes) -> int:
    return keyring.digest_id(b"lane:%d:%b" % (route_id, identity))


@lru_cache(maxsize=4096)
def _host_id(origin_text: str) -> int:
    origin = URL(origin_text)
    return keyring.digest_id(f"host:{origin.raw_host}:{origin.port}".encode())


def _joins_accounts(partition_by: tuple[str, ...] | None) -> bool:
    return partition_by is not None and {"account", "credential"}.isdisjoint(partition_by)


def _end_to_end(headers: HeaderList) -> HeaderList:
    dropped, kept = SET_BY_RELAY, []
    for header in headers:
        name, value = header
        if name == "connection" and value != "keep-alive":
            dropped = dropped | {token.strip() for token in value.lower().split(",")}
        elif name == "transfer-encoding" and value.lower() != "chunked":
            raise invalid("Transfer-Encoding can only be chunked. Compress with Content-Encoding.")
        elif name not in dropped and not relay_key_in(value):
            kept.append(header)
    return kept if dropped is SET_BY_RELAY else [h for h in kept if h[0] not in dropped]
