"""What an error's body says that its status does not. A provider's new error is a row here."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from delivery.verdicts.error_body import ErrorBody
from delivery.verdicts.verdict import Cause, Verdict

Test = Callable[[ErrorBody], bool]

_LIMIT_AND_REQUESTED = re.compile(rb"limit:? (\d{1,15}),(?: used \d+,)? requested:? (\d{1,15})")


def _code(*codes: str) -> Test:
    wanted = frozenset(code.lower().encode() for code in codes)
    return lambda body: not wanted.isdisjoint(body.codes)


def _problem_type(ending: str) -> Test:
    return lambda body: any(code.endswith(ending.encode()) for code in body.codes)


def _says(pattern: str) -> Test:
    search = re.compile(pattern.encode()).search
    return lambda body: bool(search(body.message))


def _asks_for_more_than_the_limit(body: ErrorBody) -> bool:
    match = _LIMIT_AND_REQUESTED.search(body.message)
    return match is not None and int(match[2]) > int(match[1])


def _daily_or_zero_quota(body: ErrorBody) -> bool:
    daily = any(b"perday" in name or b"daily" in name for name in body.values(b"quotaid"))
    return daily or b"0" in body.values(b"quotavalue")


def _spent(reason: str) -> Verdict:
    return Verdict(cause=Cause.QUOTA_SPENT, retry=False, reason=reason)


LIMITED = Verdict(
    cause=Cause.RATE_LIMITED, retry=True, reason="The upstream refused it under a rate limit."
)
ONE_OBJECT = replace(
    LIMITED,
    about_one_object=True,
    reason="The upstream refused it because one object is busy; other requests may go on.",
)
TOO_LARGE = Verdict(
    cause=Cause.REJECTED,
    retry=False,
    reason="This one request is larger than the upstream's limit, so it can never be accepted.",
)
_BILLING = _spent("The account's credit or spending limit is used up, so waiting will not help.")
_LONG_QUOTA = _spent("A daily or monthly quota is used up, so a retry soon will not help.")
_SECONDARY = replace(
    LIMITED, advised_wait_s=60.0, reason="The upstream refused it under a secondary rate limit."
)
_NO_ATTEMPTS_LEFT = Verdict(
    cause=Cause.REJECTED, retry=False, reason="This verification has used up its attempts."
)
_STILL_RUNNING = Verdict(
    cause=Cause.REJECTED,
    retry=True,
    reason="An earlier request with the same idempotency key is still running.",
)

# The statuses that a row applies to, its test, and its verdict. The first row that fits wins.
# Patterns are in lower case.
BODY_RULES: tuple[tuple[set[int], Test, Verdict], ...] = (
    # OpenAI
    ({429}, _code("insufficient_quota", "credit_balance_exhausted"), _BILLING),
    ({429}, _code("organization_usage_limit_exceeded"), _BILLING),
    ({429}, _code("organization_spend_limit_exceeded", "project_spend_limit_exceeded"), _BILLING),
    ({413, 429}, _asks_for_more_than_the_limit, TOO_LARGE),
    # Anthropic
    ({429}, _code("enforced_spend_limit_reached"), _BILLING),
    ({400}, _says(r"^you have reached your specified (\w+ )?api usage limits"), _BILLING),
    ({400}, _says("^your credit balance is too low"), _BILLING),
    # Google
    ({429}, _daily_or_zero_quota, _LONG_QUOTA),
    ({403}, _code("dailyLimitExceeded"), _LONG_QUOTA),
    ({403}, _code("rateLimitExceeded", "userRateLimitExceeded"), LIMITED),
    # X
    ({429}, _code("UsageCapExceeded"), _LONG_QUOTA),
    ({429}, _problem_type("/usage-capped"), _LONG_QUOTA),
    # Stripe
    ({429}, _code("lock_timeout"), ONE_OBJECT),
    ({409}, _code("idempotency_key_in_use"), _STILL_RUNNING),
    # GitHub
    ({403, 429}, _says("secondary rate limit|abuse detection"), _SECONDARY),
    # Twilio Verify
    ({429}, _code("60202", "60203"), _NO_ATTEMPTS_LEFT),
    # HubSpot
    ({429}, _code("DAILY"), _LONG_QUOTA),
    ({429}, _code("TEN_SECONDLY_ROLLING"), replace(LIMITED, advised_wait_s=10.0)),
    ({429}, _says("your secondly limit"), replace(LIMITED, advised_wait_s=1.0)),
    # Azure API Management
    ({403}, _says("token quota is exceeded|out of (call volume|bandwidth) quota"), LIMITED),
    # The IETF's drafts
    ({503}, _problem_type("#temporary-reduced-capacity"), LIMITED),
    ({409}, _says("request is outstanding for this idempotency-key"), _STILL_RUNNING),
    # GitHub, Google Drive and anyone else who says it in words
    ({403}, _says(r"rate[ -]?limit (\w+ ){0,2}(exceeded|reached)|too many requests"), LIMITED),
)

# Errors that a GraphQL server gives whatever the status: Shopify's, GitHub's and Linear's.
GRAPHQL_REFUSALS = frozenset({"THROTTLED", "RATE_LIMITED", "RATE_LIMIT", "RATELIMITED"})
GRAPHQL_REFUSAL_MESSAGE = re.compile(r"^throttled$|exceeded a secondary rate limit", re.IGNORECASE)
GRAPHQL_TOO_LARGE = frozenset({"MAX_COST_EXCEEDED"})


def verdict_from_body(status: int, body: ErrorBody) -> Verdict | None:
    for statuses, test, verdict in BODY_RULES:
        if status in statuses and test(body):
            return verdict
    return None
