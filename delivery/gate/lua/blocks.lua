-- A lane that keeps being refused is blocked, and single probes find out when that ends.
-- `state` is the lane's learning: see learning.lua.

local blocks = {}
do
  local FIRST_PROBE = 250
  local PAST_THE_SECOND = 100

  -- Soon at first, for a bucket; then on whole seconds from the stretch's start, for a window.
  local function next_probe(state)
    local guess, blocked = state.guess or NONE, now - state.block.first_refused
    if guess.shape == 'rate' and blocked < FIRST_PROBE then
      return now + max(2 / guess.rate, blocked)
    elseif guess.shape ~= 'window' and blocked < FIRST_PROBE then
      return state.block.first_refused + FIRST_PROBE
    end
    local start = max(state.began, state.first_sent or 0) + PAST_THE_SECOND
    local earliest = now + min(blocked / 8, 15 * SECOND)
    if guess.shape == 'window' and state.served > guess.limit / 10 then
      earliest = max(earliest, start + guess.span - SECOND)
    end
    return start + ceil((earliest - start) / SECOND) * SECOND
  end

  -- A named wait is the pause's to keep. Of several that were rounded up to whole seconds, the one
  -- that ends first is nearest the truth.
  function blocks.extend(state, reply)
    local block = state.block
    block.last_refused = max(block.last_refused or 0, reply.sent_at)
    if not block.probe_at or reply.serial > block.serial then
      block.was_named = reply.wait and true
      block.probe_at = reply.wait and now or next_probe(state)
      block.ends_at = reply.wait and huge or block.probe_at
    end
    if reply.wait and block.was_named then
      block.ends_at = min(block.ends_at, reply.sent_at + min(reply.wait, DAY))
    end
  end

  function blocks.begin(lane, state, reply)
    state.block = {
      first_refused = reply.sent_at,
      refusal_took = now - reply.sent_at,
      crowd = state.least_crowd,
      serial = lane.sent,
    }
    lane.halted_at = now
    blocks.extend(state, reply)
  end

  -- A slow upstream refuses far sooner than it answers, so a probe that has been out for a while
  -- has been let in.
  function blocks.probe_has_passed(lane, block, load)
    local is_slow = (lane.round_trip or 0) > 5 * block.refusal_took
    local is_out = load.flying > 0 and lane.sent > block.serial
    local probed_at = lane.last_sent_at or 0
    return is_slow
      and is_out
      and probed_at >= block.probe_at
      and now - probed_at > 3 * block.refusal_took + 50
  end

  function blocks.restrict(plan, state)
    -- Refusals with no success beside them show no rate. They hold a backlog, but not calls.
    if state.served > 0 or state.last_cycle or not plan.ask.for_calls then
      plan.poll = min(plan.poll, 50)
      plan:probe(state.block.probe_at, 'refusals, which single requests are testing')
    end
  end
end
