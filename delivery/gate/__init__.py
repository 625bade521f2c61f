"""The gate: how much each upstream will take right now, shared by every process through Redis."""

from delivery.gate.gate import Gate
from delivery.gate.lane_ids import (
    ACCOUNT_MASK,
    account_id_of,
    account_lane_id,
    lane_id_named,
    lane_name,
)
from delivery.gate.lanes import (
    BudgetState,
    LaneState,
    active_lane_ids,
    describe_lanes,
    forget_lanes,
    forget_scopes,
    open_breakers,
    probe_now,
)
from delivery.gate.terms import (
    RAMPING_UP,
    TAKING_TURNS,
    GateShut,
    GateUnavailable,
    Grant,
    Health,
    Lane,
    Ticket,
)

__all__ = [
    "ACCOUNT_MASK",
    "RAMPING_UP",
    "TAKING_TURNS",
    "BudgetState",
    "Gate",
    "GateShut",
    "GateUnavailable",
    "Grant",
    "Health",
    "Lane",
    "LaneState",
    "Ticket",
    "account_id_of",
    "account_lane_id",
    "active_lane_ids",
    "describe_lanes",
    "forget_lanes",
    "forget_scopes",
    "lane_id_named",
    "lane_name",
    "open_breakers",
    "probe_now",
]
