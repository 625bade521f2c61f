-- A wait that the upstream named stops the whole lane. One longer than the route's ceiling is
-- tested by a single request when the ceiling has passed.

local pause = {}
do
  local REASON = 'a wait that the upstream asked for'

  local function begin(lane, wait, ceiling)
    local state = lane.pause or { ends_at = 0, named_end = 0 }
    state.ends_at = max(state.ends_at, now + min(wait, ceiling))
    state.named_end = max(state.named_end, now + wait)
    lane.pause, lane.halted_at = state, now
    store.keep_until(lane, state.ends_at)
    ramp.restart_with_calls(lane, state.ends_at)
  end

  function pause.hear(lane, reply, note)
    if reply.wait then
      begin(lane, clamp(reply.wait, 0, DAY), note.ceiling)
    elseif lane.pause and reply.sent_at >= lane.pause.ends_at then
      lane.pause = nil
    end
  end

  function pause.left(lane)
    return lane.pause and max(lane.pause.ends_at - now, 0) or 0
  end

  function pause.is_over(lane)
    return not lane.pause or now >= lane.pause.named_end
  end

  function pause.restrict(plan)
    local state = plan.lane.pause
    if not state or now >= state.named_end then
      return
    elseif now < state.ends_at then
      plan:shut(REASON, state.ends_at - now, state.named_end - now)
    else
      plan:probe(state.ends_at, REASON)
    end
  end
end
