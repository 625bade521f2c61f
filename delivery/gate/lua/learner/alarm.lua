-- Whether refusals show a limit or are strays. Each adds to a score and each success takes some
-- away. The more strays a lane is known to get, the higher the score must climb.

alarm = {}
do
  local DOUBTFUL = { rings_at = 5, forgiven = 0.1 }
  local CHALLENGING = { rings_at = 2.5, forgiven = 0.25 }
  local WARY = { rings_at = 3.5, forgiven = 0.1 }
  local STRICT = { rings_at = 1.5, forgiven = 0.02 }
  local ALONE = { rings_at = 12, forgiven = 1 } -- a lone request keeps to its own backoff
  local KEPT = 0.995 -- of the tally of strays, with each success

  -- A guessed rate answers each refusal with two more requests, if there are any to send. Only
  -- refusals that die down even so are known to be strays.
  local function can_challenge(state)
    return state.guess and state.guess.shape == 'rate' and now - (state.pressed_at or -huge) < 500
  end

  local function temper_of(lane, state)
    local shape, tally = (state.guess or NONE).shape, state.alarm
    if
      now - (lane.crowded_at or -huge) > 10 * SECOND and state.journal.total < state.before + 20
    then
      return ALONE
    elseif shape == 'slots' then
      return STRICT
    end
    local temper = can_challenge(state) and CHALLENGING or shape and WARY or DOUBTFUL
    local rings_at = min(temper.rings_at + 25 * tally.noise, ALONE.rings_at)
    return { rings_at = rings_at, forgiven = temper.forgiven + 3 * tally.noise }
  end

  -- A named wait counts for more. Beside a short budget that has room, though, it is more likely a
  -- passing overload than a second limit.
  local function weight_of(reply, lane, state, temper)
    if not reply.wait or temper == ALONE or budgets.cover_bursts(lane) then
      return 1
    end
    local has_backlog = now - (state.backlog_at or -huge) < SECOND
    local ended_a_run = state.journal.total >= state.before + (has_backlog and 3 or 100)
    return (ended_a_run or state.guess) and DOUBTFUL.rings_at or DOUBTFUL.rings_at / 2
  end

  -- Returns whether the lane has met a limit.
  function alarm.refused(lane, state, reply, crowd)
    state.alarm = state.alarm or { score = 0, run = 0, strays = 0, served = 0, noise = 0 }
    local tally, temper = state.alarm, temper_of(lane, state)
    tally.least_crowd = tally.run > 0 and min(tally.least_crowd, crowd) or crowd
    tally.score, tally.run = tally.score + weight_of(reply, lane, state, temper), tally.run + 1
    return tally.score >= temper.rings_at
  end

  local function count_strays(tally, served)
    local kept = KEPT ^ served
    tally.strays = tally.strays * kept + (tally.score == 0 and tally.run or 0)
    tally.served = tally.served * kept + served
    tally.noise = max(tally.strays - 1, 0) / (tally.strays + tally.served + 10)
  end

  function alarm.served(lane, state, count)
    local tally = state.alarm
    if tally.score > 0 then
      tally.score = max(tally.score - count * temper_of(lane, state).forgiven, 0)
    end
    if can_challenge(state) then
      count_strays(tally, count)
    end
    tally.run = tally.score > 0 and tally.run or 0
  end

  function alarm.reset(state)
    state.alarm.score, state.alarm.run = 0, 0
  end
end
