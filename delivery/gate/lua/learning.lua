-- Learns a limit from refusals that no announced budget explains. Enough of them block the lane,
-- and when the block ends, what was sent before it gives the next guess at the limit.
--
-- A lane's `learner` has its `journal`, its `guess`, the `block` in force, and the recent `blocks`,
-- newest first. A stretch is the traffic between two blocks: when it `began`, and the journal's
-- total `before` it.

local learning = {}
do
  local BACKLOG = 16
  local MEMORY = HOUR -- after the last refusal
  local STRETCH_ENDS_AFTER = 2 * SECOND -- of quiet, on a lane with no guess
  local LATE = 20
  local ENDING = 6 * SECOND -- a little over a first backoff

  -- A lane that was never refused needs only its journal.
  local function state_of(lane)
    if lane.learner and lane.learner.refused_at then
      load_learner()
    end
    return lane.learner
  end

  local function shape_of(state)
    return guesses[state.guess.shape]
  end

  local function booked_at(reply)
    return reply.sent_at - (reply.late or 0)
  end

  -- A paced request's crowd includes those that were only booked.
  local function crowd_of(lane, state, reply, load)
    local is_paced = state.guess and state.guess.shape ~= 'slots'
    return is_paced and clamp(load.unsettled - bookings.count(lane) + 1, 1, reply.crowd)
      or reply.crowd
  end

  local function hear_refusal(lane, state, reply, load)
    load_learner()
    state.refused_at, state.refusal_took = now, max(now - reply.sent_at, 1)
    if state.block then
      return blocks.extend(lane, state, reply)
    end
    local is_known = reply.sent_at < state.resumed_at
      or state.guess and shape_of(state).refused(state.guess, reply, state, lane)
    if not is_known and alarm.refused(lane, state, reply, crowd_of(lane, state, reply, load)) then
      blocks.begin(lane, state, reply)
    end
  end

  local function resume(lane, state, time, probes)
    local block = blocks.close(state, time, probes)
    state.guess = infer(state, block)
    state.began, state.before, state.resumed_at = time, block.total, time
    alarm.reset(state)
    if not state.guess or state.guess.shape == 'slots' then
      ramp.restart_with_calls(lane, now)
    end
  end

  local function hear_success(lane, state, reply)
    if reply.count == 1 and (reply.late or 0) > LATE then
      journal.add(state.journal, booked_at(reply), -1)
      journal.add(state.journal, reply.sent_at, 1)
    end
    if state.block and reply.serial > state.block.serial then
      resume(lane, state, reply.sent_at, 1)
    end
    if state.alarm and not state.block then
      alarm.served(lane, state, reply.count)
      state.guess = state.guess and shape_of(state).served(state.guess, reply, state, lane)
    end
  end

  function learning.hear(lane, reply, load, is_explained)
    local state = state_of(lane)
    if state and reply.outcome == 'served' then
      hear_success(lane, state, reply)
    elseif state and reply.outcome == 'refused' then
      journal.add(state.journal, booked_at(reply), -1)
      if not is_explained then
        hear_refusal(lane, state, reply, load)
      end
    end
  end

  -- Near a backlog's end no more is tried for: a refused job's backoff would outlast the gain.
  local function is_ending(lane, state, ask)
    if ask.has_more or ask.for_calls or not state.deep_at then
      return false
    end
    local interval = SECOND / shape_of(state).per_second(state.guess, lane)
    local last_stretch = ENDING + (state.guess.span or 0)
    local is_draining = now - state.deep_at < state.deep_count * interval + last_stretch
    return is_draining and ask.count * interval < last_stretch
  end

  function learning.restrict(plan)
    local lane, state = plan.lane, state_of(plan.lane) or NONE
    if state.block then
      local ended_at, probes = blocks.ending(lane, state, plan.load)
      if not ended_at then
        return blocks.restrict(plan, state)
      end
      resume(lane, state, ended_at, probes)
    end
    if state.refused_at and now - max(state.refused_at, state.resumed_at) > MEMORY then
      lane.learner = nil
    elseif state.guess then
      plan.is_ending = is_ending(lane, state, plan.ask)
      shape_of(state).restrict(plan, state.guess, state)
    end
  end

  -- A stretch is counted from the start of the traffic that ran into the limit.
  local function note_demand(lane, state, ask, offer)
    local is_backlog = ask.count >= BACKLOG
    local quiet = now - (is_backlog and (state.backlog_at or 0) or lane.last_sent_at or 0)
    local was_held = lane.pause and now < lane.pause.ends_at + SECOND
    if quiet > STRETCH_ENDS_AFTER and not was_held and not state.block and not state.guess then
      state.blocks, state.began, state.before = nil, now, state.journal.total
    end
    state.backlog_at = is_backlog and now or state.backlog_at
    state.pressed_at = ask.count >= offer.count + 2 and now or state.pressed_at
    if ask.has_more then
      state.deep_at, state.deep_count = now, ask.count
    end
  end

  function learning.spend(plan, offer)
    local lane = plan.lane
    lane.learner = lane.learner
      or { journal = journal.new(), began = now, before = 0, resumed_at = 0 }
    local state = state_of(lane)
    note_demand(lane, state, plan.ask, offer)
    for _, delay in ipairs(offer.delays or NONE) do
      journal.add(state.journal, now + delay, 1)
    end
    if not offer.delays then
      journal.add(state.journal, now, offer.count)
    end
    if state.guess and not state.block then
      shape_of(state).spend(state.guess, plan, offer, state)
    end
  end

  function learning.refund(lane, unused)
    local state = state_of(lane)
    if not state then
      return
    end
    journal.add(state.journal, max(lane.last_sent_at, unused.earliest), -unused.count)
    if state.guess and unused.earliest >= state.resumed_at then
      shape_of(state).refund(state.guess, unused.count)
    end
  end

  function learning.is_noisy(lane)
    local tally = (lane.learner or NONE).alarm
    return tally and tally.noise > 0.02
  end

  function learning.rate(lane)
    local state = state_of(lane) or NONE
    return state.guess and shape_of(state).per_second(state.guess, lane)
  end
end
