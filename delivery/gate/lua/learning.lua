-- Learns a limit from refusals that no announced budget explains. Enough of them block the lane;
-- single probes find when the block ends; and that cycle gives the next guess at the limit.
-- A stretch is the traffic between two blocks: when it `began`, and how many were `served`.

local learning = {}
do
  local LONGEST_STRETCH = 2 * MINUTE -- then its older half is dropped
  local NOISY_FOR = 5 * MINUTE
  local SECOND_LOOK_ALLOWANCE = 2
  local BACKLOG = 16
  local MEMORY = HOUR
  local STRETCH_ENDS_AFTER = 2 * SECOND -- of quiet, on a lane with no guess

  -- Each refusal adds one to the score, or more if it names a wait; each success takes some away.
  -- A lane that has met its limit before is quicker to believe in it.
  local NAMED_WEIGHT = 2.5
  local DOUBTFUL = { blocks_at = 5, forgiven = 0.1 }
  local WARY = { blocks_at = 1.5, forgiven = 0.02 }
  local ALONE = { blocks_at = 12, forgiven = 1 }

  local function temper_of(lane, state)
    if now < (state.noisy_until or 0) then
      return { blocks_at = ALONE.blocks_at, forgiven = state.noise }
    elseif now - (lane.crowded_at or -huge) > 10 * SECOND and state.served < 20 then
      return ALONE
    end
    return (state.guess or state.last_cycle) and WARY or DOUBTFUL
  end

  -- Beside a budget that has room, a named wait is as likely a passing overload as a second limit.
  local function weight_of(reply, lane, state, temper)
    if not reply.wait or temper == ALONE or next(lane.budgets or NONE) then
      return 1
    end
    local ended_a_burst = now - (state.backlog_at or -huge) < SECOND and state.served >= BACKLOG
    return ended_a_burst and DOUBTFUL.blocks_at or NAMED_WEIGHT
  end

  local function begin_stretch(state, time)
    state.previous_began, state.began, state.served = state.began, time, 0
  end

  local function hear_refusal(lane, state, reply)
    local shape = state.guess and guesses[state.guess.shape]
    if state.block then
      blocks.extend(state, reply)
    elseif reply.sent_at < (state.resumed_at or 0) then
      return
    elseif not (shape and shape.expects_refusal and shape.expects_refusal(state.guess, reply)) then
      local temper = temper_of(lane, state)
      state.least_crowd = state.score > 0 and min(state.least_crowd, reply.crowd) or reply.crowd
      state.score = state.score + weight_of(reply, lane, state, temper)
      state.refused = (state.refused or 0) + 1
      if state.score >= temper.blocks_at then
        blocks.begin(lane, state, reply)
      end
    end
  end

  -- A real limit stops refusing once the rate is low enough. Refusals that go on whatever the
  -- rate are noise, and pacing is no cure for them.
  local function is_noise(state, guess, cycle)
    local old = state.guess
    if
      not (old and old.rate and guess and guess.rate)
      or old.lasted_at_rate
      or cycle.served == 0
    then
      state.cuts = nil
      return false
    end
    local cuts = state.cuts or { count = 0, from = guess.rate, served = 0, refused = 0 }
    cuts.count, cuts.served = cuts.count + 1, cuts.served + cycle.served
    cuts.refused, state.cuts = cuts.refused + state.refused, cuts
    return cuts.count >= 4 and guess.rate < cuts.from / 2
  end

  local function take_for_noise(state)
    state.noise = min(0.2 + 3 * state.cuts.refused / state.cuts.served, 2)
    state.noisy_until, state.cuts = now + NOISY_FOR, nil
    state.guess, state.last_cycle = nil, nil
  end

  local function learn_from(state, cycle)
    local guess = state.guess
    if cycle.served > 0 or guess and guess.shape == 'window' then
      guess = infer(state, cycle)
    end
    if is_noise(state, guess, cycle) then
      return take_for_noise(state)
    end
    state.guess, state.noisy_until = guess, nil
    state.last_cycle = (guess or cycle.served > 0) and cycle or nil
  end

  local function resume(lane, state, time)
    local cycle = state.block
    cycle.served, cycle.began, cycle.resumed = state.served, state.began, min(time, cycle.ends_at)
    learn_from(state, cycle)
    begin_stretch(state, time)
    state.block, state.score, state.refused, state.resumed_at = nil, 0, 0, time
    if not (state.guess and state.guess.shape == 'rate') then
      local looks_again = state.last_cycle and not state.guess
      ramp.restart_with_calls(lane, now, looks_again and SECOND_LOOK_ALLOWANCE or nil)
    end
  end

  local function hear_success(lane, state, reply)
    if state.block and reply.serial > state.block.serial then
      resume(lane, state, reply.sent_at)
    end
    if reply.sent_at >= state.began then
      state.first_sent = state.served == 0 and reply.sent_at or state.first_sent
      state.served = state.served + reply.count
    end
    if state.score > 0 then
      state.score = max(state.score - reply.count * temper_of(lane, state).forgiven, 0)
    end
    local guess = not state.block and state.guess
    if guess and not guesses[guess.shape].served(guess, lane, reply) then
      -- Only a named wait can pass for a window that isn't there: it may be a flat penalty.
      state.is_no_window = state.is_no_window or guess.log and state.last_cycle.was_named
      state.guess, state.last_cycle = nil, nil
    end
  end

  function learning.hear(lane, reply, is_explained)
    local state = lane.learning
    if state and reply.outcome == 'served' then
      hear_success(lane, state, reply)
    elseif state and reply.outcome == 'refused' and not is_explained then
      hear_refusal(lane, state, reply)
    end
  end

  function learning.restrict(plan)
    local lane, state = plan.lane, plan.lane.learning or NONE
    if state.block and blocks.probe_has_passed(lane, state.block, plan.load) then
      state.served = state.served + plan.load.flying - 1 -- and so have those before it
      resume(lane, state, lane.last_sent_at)
    end
    if state.block then
      blocks.restrict(plan, state)
    elseif now - (state.resumed_at or now) > MEMORY then
      lane.learning = nil
    elseif state.guess then
      guesses[state.guess.shape].restrict(plan, state.guess)
    end
  end

  -- A cycle is measured from the start of the traffic that ran into the limit.
  local function starts_stretch(lane, state, is_backlog)
    local guess = state.guess
    if state.block then
      return false
    elseif guess and guess.shape == 'window' then
      return now - state.began >= guess.span
    end
    local quiet = now - (is_backlog and (state.backlog_at or 0) or lane.last_sent_at or 0)
    return not guess and quiet > STRETCH_ENDS_AFTER
  end

  function learning.spend(plan, time, count)
    local state = plan.lane.learning or { score = 0, served = 0, began = now }
    plan.lane.learning = state
    local is_backlog = plan.ask.count >= BACKLOG
    if starts_stretch(plan.lane, state, is_backlog) then
      state.last_cycle = state.guess and state.last_cycle
      begin_stretch(state, now)
    elseif not state.guess and not state.block and now - state.began > LONGEST_STRETCH then
      state.began, state.served = (state.began + now) / 2, state.served / 2
    end
    state.backlog_at = is_backlog and now or state.backlog_at
    if state.guess and state.guess.log and not state.block then
      guesses.window.spend(state.guess, plan, time, count)
    end
  end

  function learning.refund(lane, unused)
    local guess = lane.learning and lane.learning.guess
    if guess and guess.log then
      history.take_back(guess.log, unused.count)
    elseif guess and guess.full_at then
      guess.full_at = guess.full_at - unused.count / guess.rate
    end
  end

  function learning.is_noisy(lane)
    return lane.learning and now < (lane.learning.noisy_until or 0)
  end

  function learning.rate(lane)
    local guess = lane.learning and lane.learning.guess
    return guess and guesses[guess.shape].per_second(guess, lane)
  end
end
