"""GraphQL, where a refusal may come with any status and the budget may be in the body.

The body is parsed, not scanned: a user's data that merely mentions an error must never pass for a
refusal, or a mutation would be sent twice.
"""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from delivery.verdicts.body_table import (
    GRAPHQL_REFUSAL_MESSAGE,
    GRAPHQL_REFUSALS,
    GRAPHQL_TOO_LARGE,
)
from delivery.verdicts.documents import dig, parse
from delivery.verdicts.values import amount, delay
from delivery.verdicts.verdict import Budget


class GraphQLReply(NamedTuple):
    # It has errors in place of data.
    failed: bool = False
    refused: bool = False
    too_large: bool = False
    wait_s: float | None = None
    budgets: tuple[Budget, ...] = ()


_SAYS_NOTHING = GraphQLReply()
_OPENING = re.compile(rb'\s*\{\s*"(?:data|errors|extensions)"')


@lru_cache(maxsize=256)
def is_graphql(path: str) -> bool:
    return path.partition("?")[0].rstrip("/").lower().endswith(("graphql", "graphql.json"))


def read_graphql(body: bytes, on_graphql_path: bool) -> GraphQLReply:
    """On any other path, a reply must show by its shape that it is GraphQL."""
    if not (on_graphql_path or _OPENING.match(body)):
        return _SAYS_NOTHING
    if b'"errors"' not in body and b'"throttleStatus"' not in body:
        return _SAYS_NOTHING
    reply = parse(body)
    data, errors = dig(reply, "data"), dig(reply, "errors")
    results = data.values() if isinstance(data, dict) else [data]
    # With any data, some of the work was done, so the errors are no failure.
    if any(result is not None for result in results) or not isinstance(errors, list):
        errors = []
    if not on_graphql_path and not _has_graphql_shape(reply, errors):
        errors = []
    refused = any(_is_refusal(error) for error in errors)
    too_large = any(_codes(error) & GRAPHQL_TOO_LARGE for error in errors)
    found = GraphQLReply(bool(errors), refused, too_large)
    return _with_cost(found, dig(reply, "extensions", "cost"))


def _has_graphql_shape(reply: object, errors: list[Any]) -> bool:
    if not isinstance(reply, dict) or not reply.keys() <= {"data", "errors", "extensions"}:
        return False
    return all(
        dig(error, "message") and ("data" in reply or "locations" in error or "extensions" in error)
        for error in errors
    )


def _is_refusal(error: object) -> bool:
    message = dig(error, "message")
    says_so = isinstance(message, str) and GRAPHQL_REFUSAL_MESSAGE.search(message)
    return bool(says_so or _codes(error) & GRAPHQL_REFUSALS)


def _codes(error: object) -> set[str]:
    codes = dig(error, "type"), dig(error, "extensions", "code")
    return {code.upper() for code in codes if isinstance(code, str)}


def _with_cost(reply: GraphQLReply, cost: object) -> GraphQLReply:
    """Adds what Shopify's bucket of points says."""
    size, level, rate = (
        amount(dig(cost, "throttleStatus", key))
        for key in ("maximumAvailable", "currentlyAvailable", "restoreRate")
    )
    if not size or level is None:
        return reply
    full_in = delay((size - level) / rate) if rate else None
    budget = Budget(
        name="cost", unit="points", limit=size, remaining=level, reset_s=full_in, bucket=True
    )
    reply = reply._replace(budgets=(budget,))
    asked = amount(dig(cost, "requestedQueryCost"))
    if not reply.refused or asked is None:
        return reply
    if asked > size:
        return reply._replace(too_large=True)
    return reply._replace(wait_s=delay((asked - level) / rate) if rate else None)
