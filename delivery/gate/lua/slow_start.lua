-- Traffic that starts or comes back gathers speed. A few requests may be in flight at first; the
-- allowance grows while it is in use, with each success and with time, and shrinks while it is not.
-- So a restart, a replay or an emptied Redis needs no signal of its own.

function slow_start.restart(lane, time, holds_calls)
  lane.ramp = { allowance = FIRST_ALLOWANCE, at = time, serial = lane.sent, used = 0 }
  lane.ramp.calls_until = holds_calls and time + CALLS_WAIT_FOR or nil
end

local function is_in_use(state)
  return state.used >= state.allowance / 2
end

function slow_start.age(lane)
  if not lane.ramp then
    return slow_start.restart(lane, now)
  end
  local state, elapsed = lane.ramp, max(now - lane.ramp.at, 0)
  if is_in_use(state) and elapsed < 10 * SECOND then
    local is_silent = since(lane.answered_at) > SILENCE
    local slowness = is_silent and 1 or min(lane.round_trip / SLOW_REPLY, 1)
    local grown = state.allowance * 2 ^ (slowness * elapsed / DOUBLES_IN)
    state.allowance = min(grown, 2 * state.used + 1)
  elseif elapsed > 0 then
    local least = min(FIRST_ALLOWANCE, state.allowance * 2 ^ min(elapsed / DOUBLES_IN, 8))
    state.allowance = max(state.allowance / 2 ^ min(elapsed / HALVES_IN, 64), least)
  end
  state.at = max(state.at, now)
end

function slow_start.hear(lane, report)
  local state = lane.ramp
  if report.outcome == 'served' and report.serial > state.serial and is_in_use(state) then
    local step = budgets.cover_bursts(lane) and PER_SUCCESS_WITHIN_BUDGET or PER_SUCCESS
    state.allowance = state.allowance + step * report.count
  elseif report.outcome == 'refused' and state.allowance > FIRST_ALLOWANCE then
    -- Unless it is likely a stray, no other request takes a refused one's place.
    local noise = ((lane[LEARNER] or NONE).alarm or NONE).noise or 0
    state.allowance = state.allowance - (noise > NOISY and 0 or 1)
  end
end

-- A lane that waits for a budget which it can count on is not idle, and need not start afresh.
-- It keeps more where round trips are slow to win it back.
function slow_start.keep_warm(lane, time)
  local warm = 2 * FIRST_ALLOWANCE + 100 * min((lane.round_trip or huge) / SECOND, 1)
  lane.ramp.allowance, lane.ramp.at = min(lane.ramp.allowance, warm), max(lane.ramp.at, time)
end

-- Requests that left before a restart are not counted.
local function used(lane, load)
  return min(load.flying, lane.sent - lane.ramp.serial)
end

function slow_start.restrict(plan)
  local state, in_flight = plan.lane.ramp, used(plan.lane, plan.load)
  if plan.ask.for_calls and now > (state.calls_until or 0) then
    state.allowance = max(state.allowance, in_flight + plan.room + FIRST_ALLOWANCE)
    return
  end
  local room = (plan.ask.is_single and 1 or max(state.allowance, plan.even_crowd or 0)) - in_flight
  plan.jitter = in_flight == 0 and room < plan.room and state.used == 0 and JITTER or nil
  plan:cap(room, RAMPING_UP, min(plan.poll, 50))
end

function slow_start.note_use(lane, load)
  lane.ramp.used = used(lane, load)
end
