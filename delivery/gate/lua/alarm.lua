-- Whether refusals show a limit or are strays. Each adds to a score and each success takes some
-- away. The more strays a lane is known to get, the higher the score must climb.

-- A rate rule answers each refusal with two more requests, if there are any to send. Only
-- refusals that die down even so are known to be strays.
local function can_tell_strays(state)
  return state.rule and state.rule.shape == 'rate' and since(state.pressed_at) < 500
end

-- The score that blocks the lane, how much a success takes off, and whether requests go alone.
local function thresholds(lane, state)
  local rule, noise = state.rule or NONE, state.alarm.noise
  -- Only a rule can tell random 503s from a limiter's, so the first block is not put off.
  local may_be_random = state.alarm.is_doubtful
    and state.memory
    and not (rule.is_sure or rule.is_trusted)
  noise = noise + (may_be_random and NOISE_OF_503 or 0)
  if since(lane.crowded_at) > 10 * SECOND and state.journal.total < state.before + 20 then
    return ALONE, 1, true
  elseif rule.shape == 'slots' then
    return 1.5, 0.02
  elseif can_tell_strays(state) then
    return min(2.5 + 25 * noise, ALONE), 0.25 + 3 * noise
  end
  return min((rule.shape and 3.5 or NO_RULE) + 25 * noise, ALONE), 0.1 + 3 * noise
end

-- A named wait is enough to block a lane that has a rule or has been served for a while.
local function weight_of_a_wait(state)
  local long_run = since(state.backlog_at) < SECOND and 3 or 100
  return (state.rule or state.journal.total >= state.before + long_run) and NO_RULE or NO_RULE / 2
end

-- Returns whether the lane has met a limit.
function alarm.refused(lane, state, report, crowd)
  state.alarm = state.alarm or { score = 0, run = 0, strays = 0, served = 0, noise = 0 }
  state.alarm.is_doubtful = report.is_doubtful
  local tally, blocks_at, _, is_alone = state.alarm, thresholds(lane, state)
  -- Beside a short budget that has room, a wait is more likely an overload than a second limit.
  local is_telling = report.wait and not is_alone and not budgets.cover_bursts(lane)
  tally.least_crowd = tally.run > 0 and min(tally.least_crowd, crowd) or crowd
  tally.score = tally.score + (is_telling and weight_of_a_wait(state) or 1)
  tally.run = tally.run + 1
  return tally.score >= blocks_at
end

function alarm.served(lane, state, count)
  local tally, _, forgiven = state.alarm, thresholds(lane, state)
  tally.score = max(tally.score - count * forgiven, 0)
  if can_tell_strays(state) then
    tally.strays = tally.strays * KEPT ^ count + (tally.score == 0 and tally.run or 0)
    tally.served = tally.served * KEPT ^ count + count
    tally.noise = max(tally.strays - 1, 0) / (tally.strays + tally.served + 10)
  end
  tally.run = tally.score > 0 and tally.run or 0
end
