"""Reading a batch: a JSON array, or JSON Lines, of jobs."""

import asyncio
import io
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice

import msgspec
from msgspec import Raw

from delivery.inbound import MAX_BODY_BYTES, too_large
from delivery.jobs.submit.options import (
    BATCH_HEADER,
    Options,
    has_options,
    method_of,
    refuse_unknown_headers,
)
from delivery.jobs.submit.submission import Submission, new_submission
from delivery.sending.front_proxies import without_front_proxy
from delivery.sending.partitions import is_credential_header
from delivery.sending.request import HeaderList, Request, new_request
from routes_app.auth import relay_key_in
from routes_app.config import Caller, RouteConfig
from routes_app.destination import Destination, encode_target
from routes_app.headers import MAX_HEADER_BYTES, checked_header, headers_size, on_the_wire
from routes_app.problems import Problem, invalid

MAX_BATCH_BYTES = 50 * 2**20
MAX_BATCH_JOBS = 10_000
# Relay calls on the same event loop get a turn after this many items, or bytes of them.
_ITEMS_A_TURN = 50
_BYTES_A_TURN = 2**19


class Item(Options, forbid_unknown_fields=True):
    body: Raw = Raw()
    headers: dict[str, str] | None = None
    path: str | None = None
    url: str | None = None
    idempotency_key: str | None = None
    note: str | None = None


class _NamesAccount(msgspec.Struct):
    account: str | None = None


# Gives the configuration for an item that names this account, or none.
RouteFor = Callable[[str | None], Awaitable[RouteConfig]]

_account_decoder = msgspec.json.Decoder(_NamesAccount)
# Spreadsheets and dataframes write 1000 as 1000.0 or "1000".
_item_decoder = msgspec.json.Decoder(Item, strict=False)


async def read_batch(
    route_for: RouteFor,
    caller: Caller,
    headers: HeaderList,
    body: bytes,
    name: str | None = None,
    pool_destination: Destination | None = None,
) -> AsyncIterator[list[Submission]]:
    """A few at a time. Of its own `headers`, the upstream's credentials go with each job."""
    headers = without_front_proxy(headers)
    credentials = [h for h in headers if is_credential_header(h[0]) and not relay_key_in(h[1])]
    submissions, bytes_read, items = [], 0, _split(body)
    routes = await _look_up_accounts(route_for, items) if b'"account"' in body else {}
    for index, (line, text) in enumerate(items):
        try:
            item = read_item(text)
            if (route := routes.get(item.account)) is None:
                route = routes[item.account] = await route_for(item.account)
            if item.url is not None:
                of_pool = pool_destination if item.account is None else None
                item.path, item.url = _path_in_url(item, of_pool or route.destination), None
            submissions.append(submission_of(route, caller, item, name, credentials))
        except (ValueError, RecursionError) as error:
            raise about_item(invalid(f"{error}"), index, line) from None
        except Problem as problem:
            raise about_item(problem, index, line) from None
        bytes_read += len(text)
        if index % _ITEMS_A_TURN == 0 or bytes_read > _BYTES_A_TURN:
            yield submissions
            submissions, bytes_read = [], 0
            await asyncio.sleep(0)
    yield submissions


def read_item(text: bytes | Raw) -> Item:
    try:
        return _item_decoder.decode(text)
    except msgspec.DecodeError as error:
        raise ValueError(f"{error}".replace("`$.", "`")) from None


def submission_of(
    route: RouteConfig, caller: Caller, item: Item, batch: str | None, credentials: HeaderList
) -> Submission:
    request = request_of(item, credentials)
    refuse_unknown_headers(route, request.headers)
    return new_submission(route, caller, request, _with_wire_key(item), batch, item.note)


async def _look_up_accounts(
    route_for: RouteFor, items: list[tuple[int | None, bytes | Raw]]
) -> dict[str | None, RouteConfig]:
    """All at once, so that they share their queries. What is wrong is left to its item's turn."""
    names: set[str | None] = set()
    with suppress(ValueError, RecursionError):
        names.update(_account_decoder.decode(text).account for _, text in items)
    found = await asyncio.gather(*map(route_for, names), return_exceptions=True)
    pairs = zip(names, found, strict=True)
    return {name: route for name, route in pairs if isinstance(route, RouteConfig)}


def about_item(problem: Problem, index: int, line: int | None = None) -> Problem:
    place = f"Item {index} (counting from 0{f'; line {line}' if line else ''})"
    detail = f"{place}: {problem.detail.rstrip('.')}. No job of the batch was stored."
    wait = problem.headers.get("Retry-After")
    return Problem(
        problem.status,
        problem.code,
        detail,
        retry_after_s=float(wait) if wait else None,
        errors={"item": index, "line": line},
    )


def _split(body: bytes) -> list[tuple[int | None, bytes | Raw]]:
    """Each item's text, with its line's number in JSON Lines."""
    body = body.removeprefix(BOM_UTF8)
    items = _array_items(body) if body[:4096].lstrip().startswith(b"[") else _lines(body)
    first = list(islice(items, MAX_BATCH_JOBS + 1))
    if len(first) > MAX_BATCH_JOBS:
        detail = f"A batch holds at most {MAX_BATCH_JOBS:,} jobs. Split it."
        raise Problem(413, "batch_too_large", detail)
    if not first:
        raise invalid("The batch is empty. Send a JSON array, or JSON Lines, of jobs.")
    return first


def _array_items(body: bytes) -> Iterator[tuple[int | None, bytes | Raw]]:
    try:
        items = msgspec.structs.astuple(msgspec.json.decode(body, type=_first_items()))
    except (ValueError, RecursionError) as error:
        raise invalid(f"The batch starts as a JSON array, but is not one: {error}.") from None
    return ((None, item) for item in items if item)


@cache
def _first_items() -> type[msgspec.Struct]:
    """A field for each item allowed and one more, so that no list of a million is ever built."""
    fields = [(f"item{n}", Raw, Raw()) for n in range(MAX_BATCH_JOBS + 1)]
    return msgspec.defstruct("FirstItems", fields, array_like=True)


def _lines(body: bytes) -> Iterator[tuple[int | None, bytes | Raw]]:
    # Files joined with `cat` have a byte order mark at the start of each part.
    lines = (line.removeprefix(BOM_UTF8) for line in io.BytesIO(body))
    return ((number, line) for number, line in enumerate(lines, 1) if line and not line.isspace())


def _path_in_url(item: Item, destination: Destination) -> str:
    url = (item.url or "").strip()
    if item.path is not None or not url or "://" in url.partition("?")[0]:
        raise invalid("url is a path such as /v1/embeddings, with no host, in place of `path`.")
    return destination.rest_of(url)


def request_of(item: Item, credentials: HeaderList) -> Request:
    if item.url is not None:
        raise invalid("Only a batch's items may have a url. Give a path.")
    headers = _headers_of(item)
    if credentials and not any(is_credential_header(name) for name, _ in headers):
        headers += credentials
    body, is_json = _body_of(bytes(item.body))
    if is_json and "content-type" not in dict(headers):
        headers.append(("content-type", "application/json"))
    path, _, query = encode_target(item.path.strip()).partition("?") if item.path else ("", "", "")
    if path and not path.startswith("/"):
        path = f"/{path}"
    if len(path) + len(query) + headers_size(headers) > MAX_HEADER_BYTES:
        raise invalid("path and headers are limited to 64 KB together.")
    return new_request(method_of(item), path, query, headers, body)


def _headers_of(item: Item) -> HeaderList:
    if not item.headers and item.idempotency_key is None:
        return []
    given = list(item.headers.items()) if item.headers else []
    if item.idempotency_key is not None:
        given.append(("X-Relay-Idempotency-Key", item.idempotency_key))
    try:
        checked = [checked_header(name, value) for name, value in given]
    except ValueError as error:
        raise invalid(f"headers or idempotency_key: {error}") from None
    headers = [(name.lower(), on_the_wire(value)) for name, value in checked]
    if has_options(headers):
        raise invalid("headers: give X-Relay-* options as fields of the item, such as delay_ms.")
    if BATCH_HEADER in dict(headers):
        raise invalid("headers: X-Relay-Batch is a header of the whole batch.")
    return headers


def _body_of(text: bytes) -> tuple[bytes, bool]:
    """A string is sent as its text, and any other JSON value exactly as it was written."""
    is_json = bool(text) and text != b"null" and not text.startswith(b'"')
    if is_json:
        text.decode()  # the JSON reader skipped over it without checking that it is UTF-8
    body = text if is_json else (msgspec.json.decode(text or b"null") or "").encode()
    if len(body) > MAX_BODY_BYTES:
        raise too_large(MAX_BODY_BYTES)
    return body, is_json


def _with_wire_key(item: Item) -> Item:
    # So that a key is the same one in a batch as in a header.
    item.order_key = item.order_key and on_the_wire(item.order_key)
    return item
