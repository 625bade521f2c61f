-- Traffic that starts or comes back gathers speed. A few requests may be in flight at first; the
-- allowance grows while it is in use, with each success and with time, and shrinks while it is not.
-- So a restart, a replay or an emptied Redis needs no signal of its own.

local ramp = {}
do
  local FIRST_ALLOWANCE = 8
  local PER_SUCCESS, PER_SUCCESS_WITHIN_BUDGET = 1 / 8, 1
  local DOUBLES_IN, HALVES_IN = 500, SECOND
  local CALLS_RAMP_FOR = 5 * SECOND -- after a pause; at other times they go straight through
  local SCATTER = 20

  function ramp.restart(lane, time, allowance)
    lane.ramp =
      { allowance = allowance or FIRST_ALLOWANCE, at = time, serial = lane.sent, used = 0 }
  end

  function ramp.restart_with_calls(lane, time, allowance)
    ramp.restart(lane, time, allowance)
    lane.ramp.calls_until = time + CALLS_RAMP_FOR
  end

  local function is_in_use(state)
    return state.used >= state.allowance / 2
  end

  function ramp.age(lane)
    if not lane.ramp then
      return ramp.restart(lane, now)
    end
    local state = lane.ramp
    local elapsed = max(now - state.at, 0)
    if is_in_use(state) and elapsed < 10 * SECOND then
      local slowness = timing.is_silent(lane) and 1 or timing.slowness(lane)
      local grown = state.allowance * 2 ^ (slowness * elapsed / DOUBLES_IN)
      state.allowance = min(grown, 2 * state.used + 1)
    elseif elapsed > 0 then
      local least = min(FIRST_ALLOWANCE, state.allowance * 2 ^ min(elapsed / DOUBLES_IN, 8))
      state.allowance = max(state.allowance / 2 ^ min(elapsed / HALVES_IN, 64), least)
    end
    state.at = max(state.at, now)
  end

  function ramp.hear(lane, reply, is_noisy, is_budgeted)
    local state = lane.ramp
    if reply.outcome == 'served' and reply.serial > state.serial and is_in_use(state) then
      local step = is_budgeted and PER_SUCCESS_WITHIN_BUDGET or PER_SUCCESS
      state.allowance = state.allowance + step * reply.count
    elseif reply.outcome == 'refused' and not is_noisy and state.allowance > FIRST_ALLOWANCE then
      state.allowance = state.allowance - 1 -- no other request takes a refused one's place
    end
  end

  -- A lane that waits for a budget which it can count on is not idle, and need not start afresh.
  -- It keeps more where round trips are slow to win it back.
  function ramp.keep_warm(lane, time)
    local state = lane.ramp
    local warm = 2 * FIRST_ALLOWANCE + 100 * min((lane.round_trip or huge) / SECOND, 1)
    state.allowance = min(state.allowance, warm)
    state.at = max(state.at, time)
  end

  -- Requests that left before a restart are no part of the ramp.
  local function used(lane, load)
    return min(load.flying, lane.sent - lane.ramp.serial)
  end

  function ramp.restrict(plan)
    local state = plan.lane.ramp
    local in_flight = used(plan.lane, plan.load)
    if plan.ask.for_calls and now > (state.calls_until or 0) then
      state.allowance = max(state.allowance, in_flight + plan.room + FIRST_ALLOWANCE)
      return
    end
    local room = max(state.allowance, plan.even_crowd or 0) - in_flight
    plan.scatter = in_flight == 0 and room < plan.room and state.used == 0 and SCATTER or nil
    plan:cap(room, 'traffic ramping up', min(plan.poll, 50))
  end

  function ramp.note_use(lane, load)
    lane.ramp.used = used(lane, load)
  end
end
