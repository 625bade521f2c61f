-- The script's part in learning a limit. Refusals that no announced budget explains block the
-- lane; when the block ends, Python fits a rule to the journal, and the lane is paced by it.

local function shape_of(state)
  return state.rule and learned.shapes[state.rule.shape]
end

local function hear_refusal(lane, state, report, load)
  state.refused_at, state.refusal_took = now, max(now - report.sent_at, 1)
  if state.block then
    return blocks.extend(state, report)
  elseif
    report.sent_at < state.resumed_at or state.rule and shape_of(state).refused(state, report)
  then
    return
  end
  local crowd = report.crowd
  if state.rule and state.rule.shape ~= 'slots' then -- some of it may only have been booked
    crowd = clamp(load.unsettled - #bookings.ahead(lane) + 1, 1, crowd)
  end
  if alarm.refused(lane, state, report, crowd) then
    blocks.begin(lane, state, report)
  end
end

local function hear_success(lane, state, report)
  if report.count == 1 and report.late > LATE then
    journal.add(state.journal, report.sent_at - report.late, -1)
    journal.add(state.journal, report.sent_at, 1)
  end
  if state.block and report.serial > state.block.serial then
    blocks.close(state, report.sent_at, 1)
  elseif state.alarm and not state.block then
    alarm.served(lane, state, report.count)
    return state.rule and shape_of(state).served(state, report, lane)
  end
end

function learner.hear(lane, report, load, is_explained)
  local state = lane[LEARNER]
  if state and report.outcome == 'served' then
    hear_success(lane, state, report)
  elseif state and (report.outcome == 'refused' or report.is_doubtful) then
    journal.add(state.journal, report.sent_at - report.late, -1)
    return is_explained or report.outcome ~= 'refused' or hear_refusal(lane, state, report, load)
  end
end

-- Near a backlog's end no more is tried for: a refused job's backoff would outlast the gain.
local function is_ending(state, ask)
  local interval, last_stretch = 1 / state.usage.rate, ENDING + (state.rule.span or 0)
  local is_draining = since(state.deep_at) < (state.deep_count or 0) * interval + last_stretch
  return is_draining and not (ask.has_more or ask.for_calls) and ask.count * interval < last_stretch
end

function learner.restrict(plan)
  local lane, state = plan.lane, plan.lane[LEARNER] or NONE
  -- Refusals with no success beside them show no rate. They hold a backlog, but not calls.
  local has_rate = state.memory or not state.block or state.journal.total > state.before
  if plan.ask.for_calls and not (has_rate or plan.ask.was_served) then
    return
  elseif now < (state.held_until or 0) then
    plan:cap(0, learned.REASON, REVIEW_POLL)
  elseif state.block then
    plan.poll = min(plan.poll, PROBE_POLL)
    plan:probe(state.block.probe_at, 'refusals, which single requests are testing')
  elseif state.refused_at and since(max(state.refused_at, state.resumed_at)) > MEMORY then
    lane[LEARNER] = nil
  elseif state.rule then
    plan.is_ending = is_ending(state, plan.ask)
    shape_of(state).restrict(plan, state.rule, state.usage, state)
  end
end

-- A stretch is counted from the start of the traffic that ran into the limit.
local function note_demand(lane, state, ask, offer)
  local is_backlog = ask.count >= BACKLOG
  local quiet = now - (is_backlog and (state.backlog_at or 0) or lane.last_sent_at or 0)
  local was_held = lane.pause and now < lane.pause.ends_at + SECOND
  if
    quiet > STRETCH_ENDS_AFTER and not (was_held or state.block or state.rule or state.findings)
  then
    state.memory, state.began, state.before = nil, now, state.journal.total
  end
  state.backlog_at = is_backlog and now or state.backlog_at
  state.pressed_at = ask.count >= offer.count + 2 and now or state.pressed_at
  if ask.has_more then
    state.deep_at, state.deep_count = now, ask.count
  end
end

function learner.spend(plan, offer)
  local lane = plan.lane
  local state = lane[LEARNER]
    or { journal = journal.new(), began = now, before = 0, resumed_at = 0 }
  lane[LEARNER] = state
  note_demand(lane, state, plan.ask, offer)
  for _, delay in ipairs(offer.delays or { 0 }) do
    journal.add(state.journal, now + delay, offer.delays and 1 or offer.count)
  end
  if state.rule and not state.block then
    shape_of(state).spend(plan, state.rule, state.usage, offer, state)
  end
end

function learner.refund(lane, unused)
  local state = lane[LEARNER]
  if state then
    journal.add(state.journal, max(lane.last_sent_at, unused.earliest), -unused.count)
    if state.rule and unused.earliest >= state.resumed_at then
      shape_of(state).refund(state.usage, unused.count)
    end
  end
end
