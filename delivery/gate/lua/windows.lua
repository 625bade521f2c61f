-- An announced budget that gives nothing back before its reset.
--
-- Two counts say what is left. The upstream's is its last `level`, less what is in flight. Ours is
-- the limit, less what our `log` shows within one window. Ours is exact where resets are rounded
-- up, and knows how much a sliding window gives back, but it holds only while no other client is
-- seen to spend the budget. The reset lies between `earliest` and `reset_at`.

local function reach(budget, lane)
  return budget.span + timing.margin(lane, budget.span)
end

-- A reply is checked against the window that ended when its request left.
local function remembered_from(budget, lane)
  return now - reach(budget, lane) - min(2 * (lane.round_trip or 0) + 100, budget.span)
end

local function is_shared(budget)
  return now < (budget.shared_until or 0)
end

-- Refusals in two windows running show another client. Those in one may be the network's doing,
-- and a lone probe may well be refused.
local function is_refused_again(budget, reading)
  if reading.was_refused and reading.remaining < 1 and reading.crowd > 1 then
    local since_last = since(budget.surprised_at)
    budget.surprised_at = now
    return since_last > budget.span / 2 and since_last < SHARED_FOR * budget.span
  end
end

local function watch_for_others(budget, lane, reading, load)
  local used, from = budget.limit - reading.remaining, reading.sent_at - reach(budget, lane)
  local ours = send_log.spent_since(budget.log, from)
  local is_more_than_ours = from > remembered_from(budget, lane) and used > ours
  local share = clamp((ours - load.flying) / max(used, 1), LEAST_SHARE, 1)
  budget.our_share = lane.sent < budget.limit and not lane.retold_at and FIRST_SHARE or share
  if since(lane.retold_at) < budget.span then -- our own requests, from before they were pooled
    budget.shared_until = is_more_than_ours and budget.reset_at or budget.shared_until
  elseif is_more_than_ours or is_refused_again(budget, reading) then
    budget.shared_until = now + SHARED_FOR * budget.span
  end
end

-- For a request that left after the last reading came. A window that is still half spent after
-- its reset is a sliding one.
local function take_fresh(budget, reading, earliest, latest)
  local last = budget.reading
  local is_same_window = budget.level
    and now < budget.earliest
    and reading.remaining <= budget.level + reading.crowd
  if last and reading.was_refused and reading.sent_at > (reading.reset_at or huge) + skew then
    budget.clock_differs = true
  end
  if last and reading.sent_at >= budget.reset_at then
    local is_half_spent = reading.remaining < budget.limit / 2 and earliest < now + budget.span / 2
    budget.slides = is_half_spent and budget.span <= HOUR or nil
  end
  budget.reset_at = is_same_window and resets.narrowed(budget, earliest, latest) or latest
  budget.level = is_same_window and min(budget.level, reading.remaining) or reading.remaining
  budget.earliest, budget.seen_at = earliest, now
end

-- Replies come out of order: an overtaken one may lower the count but never raise it.
local function take_overtaken(budget, reading, earliest, latest)
  local is_of_a_past_window = latest < budget.earliest
  if reading.remaining <= budget.level and not is_of_a_past_window then
    budget.level, budget.earliest = reading.remaining, earliest
    budget.reset_at = resets.narrowed(budget, earliest, latest)
  end
end

function windows.read(budget, lane, reading, load)
  resets.read(budget, reading)
  budget.span = reading.window or budget.true_span or max(budget.span or SECOND, reading.reset or 0)
  if budget.unit == 'requests' and not budget.log then
    local used = reading.remaining and budget.limit - reading.remaining or 0
    budget.log = { slice_began = now, slices = { now, min(lane.sent, used + load.unsettled) } }
  end
  if not reading.remaining then
    budget.level, budget.earliest, budget.reset_at = nil, 0, now + budget.span
    return
  end
  local is_fresh = not budget.level or reading.sent_at >= budget.seen_at
  local take = is_fresh and take_fresh or take_overtaken
  take(budget, reading, resets.bounds(budget, reading))
  if budget.log then
    watch_for_others(budget, lane, reading, load)
    counters.read(budget, lane, reading)
  end
end

-- A bucket's sends need no such step: they were counted when the plan booked them.
function windows.spend(lane, time, count)
  for _, budget in pairs(lane.budgets or NONE) do
    if budget.log then
      send_log.add(budget.log, time, count, budget.span, remembered_from(budget, lane))
    end
  end
end

-- By our own count: how many may go, and when the next may if none can.
local function own_count(budget, lane, kept, flying)
  if not budget.log or is_shared(budget) then
    return 0, huge
  end
  local usable, span = budget.limit - kept, reach(budget, lane)
  local room = usable - send_log.spent_since(budget.log, now - span)
  if now < budget.earliest then
    room = min(room, budget.level - kept - costs.since(budget, lane, budget.reading))
  end
  if budget.true_span and not budget.was_tried then -- see resets.lua
    room = min(room, 1 - flying)
  end
  return room, max(send_log.falls_to(budget.log, usable - 1, span), budget.earliest)
end

-- For a budget that gives its limit and window, but never what is left.
local function restrict_by_policy(plan, budget, kept, reason)
  if budget.log and budget.span <= HOUR then
    local room, opens_at = own_count(budget, plan.lane, kept, plan.load.flying)
    plan:cap(room, reason, clamp(opens_at - now, plan.poll, SECOND))
  end
end

-- A whole window after the last reading, all that it counted has expired.
local function level_now(budget)
  local is_outdated = now > max(budget.reset_at, budget.seen_at + budget.span)
  return is_outdated and max(budget.level, budget.limit / 4) or budget.level
end

function windows.restrict(plan, budget, reason)
  local kept = plan:kept_for_calls(budget.limit)
  local for_others = floor(budget.limit * LEFT_FOR_OTHERS)
  if not budget.level then
    return restrict_by_policy(plan, budget, kept, reason)
  elseif budget.opens_late and budget.level <= kept + for_others and now >= budget.earliest then
    local one_is_back = budget.reset_at + ONE_BACK * budget.span / budget.limit -- see counters.lua
    return plan:probe(one_is_back, reason)
  end
  local own_room, opens_at = own_count(budget, plan.lane, kept, plan.load.flying)
  kept = kept + (is_shared(budget) and for_others or 0)
  local left = (level_now(budget) - kept) / costs.of_one(budget, plan.ask.size)
  local ours = is_shared(budget) and ceil(floor(left) * (budget.our_share or 1)) or left
  local room = max(ours - plan.load.flying, own_room) -- others have requests in flight too
  local trusts_own = opens_at < budget.reset_at + SOON or budget.slides and opens_at < huge
  local wait = (trusts_own and opens_at or budget.reset_at) - now
  if room >= 1 then
    plan:cap(room, reason, plan.poll)
  elseif wait <= 0 and not trusts_own then
    plan:probe(min(budget.earliest, now), reason)
  elseif left >= 1 or wait <= 0 then
    plan:cap(0, reason, wait > 0 and min(wait, plan.poll) or plan.poll)
  else
    plan:shut(reason, timing.ahead_of(wait), wait)
    slow_start.keep_warm(plan.lane, opens_at < huge and now + wait or now)
  end
end
