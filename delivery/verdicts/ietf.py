"""The structured fields of the IETF's RateLimit drafts, from 03 to 12."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import http_sf
from msgspec.structs import replace

from delivery.verdicts.values import amount, delay, label
from delivery.verdicts.verdict import Budget, Unit

_UNITS: dict[str, Unit] = {
    "request": "requests",
    "requests": "requests",
    "bytes": "bytes",
    "content-bytes": "bytes",
    "concurrent-requests": "concurrent",
    "tokens": "tokens",
}
_DICTIONARY = re.compile(rb"[a-z]+=")
# Hugging Face writes `"fixed window";"api";q=…`, which no parser of structured fields accepts.
_LEADING_REMARK = re.compile(rb'(^|,)\s*"[^"]*";\s*(?=")')


class Member(NamedTuple):
    value: Any
    parameters: dict[str, Any]


class _Malformed(ValueError):
    pass


class _Policy(NamedTuple):
    budget: Budget
    partition_key: object


def counts(text: bytes) -> list[tuple[float, float | None]]:
    """Each count, with its window, in a field such as `100, 100;w=60`."""
    found = []
    for value, parameters in _members(text):
        if (count := _amount(value)) is not None:
            found.append((count, _amount(parameters.get("w", parameters.get("window"))) or None))
    return found


def unnamed_policy(quota: float, window_s: float) -> Budget:
    """Before draft 08 a policy had no name, so its window stands for one."""
    return Budget(name=label(f"w{window_s:g}"), limit=quota, window_s=window_s)


def draft07_fields(ratelimit: bytes) -> dict[str, bytes]:
    """The trio that draft 07 packs into one dictionary; empty for any other draft."""
    if not _DICTIONARY.match(ratelimit):
        return {}
    members = dict(_parse(ratelimit, "dictionary"))
    return {
        field: str(members[field][0]).encode()
        for field in ("limit", "remaining", "reset")
        if field in members
    }


def policy_budgets(ratelimit: bytes, policy: bytes) -> list[Budget]:
    """Every policy, and with it the state that the RateLimit field reports under its name."""
    policies = _policies(policy)
    reported = []
    for member in _members(ratelimit):
        try:
            reported.append(_reported(member, policies))
        except _Malformed:
            continue
    names = {budget.name for budget in reported}
    return reported + [budget for budget, _ in policies if budget.name not in names]


def _reported(member: Member, policies: tuple[_Policy, ...]) -> Budget:
    # Draft 12 renamed r to a, and t to w.
    remaining, reset_s = _parameter(member, "r", "a"), _parameter(member, "t", "w")
    if remaining is None and reset_s is None:
        raise _Malformed
    policy = _policy_for(_name(member), member.parameters.get("pk"), policies)
    return replace(policy, remaining=remaining, reset_s=reset_s and delay(reset_s))


def _policy_for(name: str, partition_key: object, policies: tuple[_Policy, ...]) -> Budget:
    named = [policy for policy in policies if policy.budget.name == name]
    best = [policy for policy in named if policy.partition_key == partition_key] or named
    return best[0].budget if best else Budget(name=name)


@lru_cache(maxsize=256)
def _policies(text: bytes) -> tuple[_Policy, ...]:
    policies = []
    for member in _members(text) or _members(_LEADING_REMARK.sub(rb"\1", text)):
        try:
            policies.append(_Policy(_policy(member), member.parameters.get("pk")))
        except _Malformed:
            continue
    return tuple(policies)


def _policy(member: Member) -> Budget:
    quota, window_s = _parameter(member, "q"), _parameter(member, "w")
    if window_s and (bare_quota := _amount(member.value)) is not None:
        return unnamed_policy(bare_quota, window_s)
    if quota is None or window_s == 0:
        raise _Malformed
    unit = _UNITS.get(str(member.parameters.get("qu", "requests")), "points")
    return Budget(name=_name(member), unit=unit, limit=quota, window_s=window_s)


def _name(member: Member) -> str:
    if not isinstance(member.value, str | http_sf.Token):
        raise _Malformed
    return label(str(member.value))


def _parameter(member: Member, *spellings: str) -> float | None:
    for key in spellings:
        if key in member.parameters:
            if (value := _amount(member.parameters[key])) is None:
                raise _Malformed
            return value
    return None


def _amount(value: object) -> float | None:
    return amount(float(value) if isinstance(value, Decimal) else value)


def _members(text: bytes) -> list[Member]:
    return [Member(*member) for member in _parse(text, "list")] if text else []


def _parse(text: bytes, kind: str) -> Any:
    try:
        return http_sf.parse(text, tltype=kind)
    except (ValueError, OverflowError):
        return ()
