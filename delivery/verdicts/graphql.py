"""GraphQL, where a refusal may come with any status and the budget may be in the body.

The body is parsed, not scanned: a user's data that merely mentions an error must never pass for a
refusal, or a mutation would be sent twice.
"""

from codecs import BOM_UTF8
from typing import Any, NamedTuple

import msgspec

from delivery.verdicts.body_table import (
    GRAPHQL_REFUSAL_MESSAGE,
    GRAPHQL_REFUSALS,
    GRAPHQL_TOO_LARGE,
)
from delivery.verdicts.values import amount, delay
from delivery.verdicts.verdict import Budget


class GraphQLReply(NamedTuple):
    refused: bool = False
    too_large: bool = False
    wait_s: float | None = None
    budgets: tuple[Budget, ...] = ()


_SAYS_NOTHING = GraphQLReply()


def is_graphql(path: str) -> bool:
    return path.partition("?")[0].rstrip("/").lower().endswith(("graphql", "graphql.json"))


def read_graphql(body: bytes) -> GraphQLReply:
    if b'"errors"' not in body and b'"throttleStatus"' not in body:
        return _SAYS_NOTHING
    try:
        reply = msgspec.json.decode(body.removeprefix(BOM_UTF8))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return _SAYS_NOTHING
    errors = _errors_in_place_of_data(reply)
    refused = any(_is_refusal(error) for error in errors)
    too_large = any(_codes(error) & GRAPHQL_TOO_LARGE for error in errors)
    return _with_cost(GraphQLReply(refused, too_large), _dig(reply, "extensions", "cost"))


def _errors_in_place_of_data(reply: object) -> list[Any]:
    """With any data, some of the work was done, so the errors are no refusal."""
    data, errors = _dig(reply, "data"), _dig(reply, "errors")
    results = data.values() if isinstance(data, dict) else [data]
    did_work = any(result is not None for result in results)
    return errors if isinstance(errors, list) and not did_work else []


def _is_refusal(error: object) -> bool:
    message = _dig(error, "message")
    says_so = isinstance(message, str) and GRAPHQL_REFUSAL_MESSAGE.search(message)
    return bool(says_so or _codes(error) & GRAPHQL_REFUSALS)


def _codes(error: object) -> set[str]:
    codes = _dig(error, "type"), _dig(error, "extensions", "code")
    return {code.upper() for code in codes if isinstance(code, str)}


def _with_cost(reply: GraphQLReply, cost: object) -> GraphQLReply:
    """Adds what Shopify's bucket of points says."""
    size, level, rate = (
        amount(_dig(cost, "throttleStatus", key))
        for key in ("maximumAvailable", "currentlyAvailable", "restoreRate")
    )
    if not size or level is None:
        return reply
    full_in = delay((size - level) / rate) if rate else None
    budget = Budget(
        name="cost", unit="points", limit=size, remaining=level, reset_s=full_in, bucket=True
    )
    reply = reply._replace(budgets=(budget,))
    asked = amount(_dig(cost, "requestedQueryCost"))
    if not reply.refused or asked is None:
        return reply
    if asked > size:
        return reply._replace(too_large=True)
    return reply._replace(wait_s=delay((asked - level) / rate) if rate else None)


def _dig(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
