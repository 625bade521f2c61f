-- An announced budget that gives nothing back before its reset.
--
-- Two accounts say what is left. The upstream's is its last count, less what is in flight. Ours is
-- the limit, less what we sent within one window. Ours is exact to the millisecond where resets are
-- rounded up, and knows how much a sliding window gives back, but it holds only while no other
-- client is seen to spend the budget.

local windows = {}
do
  local LEFT_FOR_OTHERS = 0.02
  local SHARED_FOR = 5 -- windows
  local SOON = 150 -- our own account is worth this much more waiting, since it needs no probe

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

  -- A lone probe may well be refused, and one window's surprise may be the network's doing.
  local function is_refused_again(budget, reading)
    if reading.was_refused and reading.remaining < 1 and reading.crowd > 1 then
      local since_last = now - (budget.surprised_at or -huge)
      budget.surprised_at = now
      return since_last > budget.span / 2 and since_last < SHARED_FOR * budget.span
    end
  end

  local function watch_for_others(budget, lane, reading)
    local used, since = budget.limit - reading.remaining, reading.sent_at - reach(budget, lane)
    local is_known = since > remembered_from(budget, lane)
    local is_more_than_ours = is_known and used > history.spent_since(budget.log, since)
    if is_more_than_ours or is_refused_again(budget, reading) then
      budget.shared_until = now + SHARED_FOR * budget.span
    end
  end

  local function take_fresh(budget, reading, earliest, latest)
    local last = budget.reading
    local is_same_window = budget.level
      and now < budget.earliest
      and reading.remaining <= budget.level + reading.crowd
    if last and reading.was_refused and reading.reset_at and reading.sent_at > reading.reset_at then
      budget.clock_differs = true
    end
    if last and reading.sent_at >= budget.reset_at then
      budget.slides = reading.remaining < budget.limit / 2 and budget.span <= HOUR or nil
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

  local function learn_cost(budget, reading)
    local last = budget.reading
    if last and reading.serial > last.serial and now < budget.earliest then
      costs.learn(budget, last, reading, last.remaining - reading.remaining)
    end
  end

  function windows.read(budget, lane, reading, load)
    resets.read(budget, reading)
    budget.span = reading.window
      or budget.true_span
      or max(budget.span or SECOND, reading.reset or 0)
    if budget.unit == 'requests' and not budget.log then
      local used = reading.remaining and budget.limit - reading.remaining or 0
      budget.log = history.new(now, min(lane.sent, used + load.unsettled))
    end
    if not reading.remaining then
      budget.level, budget.earliest, budget.reset_at = nil, 0, now + budget.span
      return
    end
    learn_cost(budget, reading)
    local is_fresh = not budget.level or reading.sent_at >= budget.seen_at
    local take = is_fresh and take_fresh or take_overtaken
    take(budget, reading, resets.bounds(budget, reading))
    if budget.log then
      watch_for_others(budget, lane, reading)
    end
  end

  function windows.spend(budget, lane, time, count)
    if budget.log then
      history.forget_before(budget.log, remembered_from(budget, lane))
      history.add(budget.log, time, count, budget.span)
    end
  end

  function windows.refund(budget, unused)
    if budget.log then
      history.take_back(budget.log, unused.count)
    end
  end

  -- By our own account: how many may go, and when the next may if none can.
  local function own_account(budget, lane, kept, flying)
    if not budget.log or is_shared(budget) then
      return 0, huge
    end
    local usable, span = budget.limit - kept, reach(budget, lane)
    local room = usable - history.spent_since(budget.log, now - span)
    if now < budget.earliest then
      room = min(room, budget.level - kept - costs.since(budget, lane, budget.reading))
    end
    if resets.is_on_trial(budget) then
      room = min(room, 1 - flying)
    end
    return room, max(history.falls_to(budget.log, usable - 1, span), budget.earliest)
  end

  local function restrict_by_policy(plan, budget, kept, reason)
    if budget.log and budget.span <= HOUR then
      local room, opens_at = own_account(budget, plan.lane, kept, plan.load.flying)
      plan:cap(room, reason, clamp(opens_at - now, plan.poll, SECOND))
    end
  end

  -- A whole window after the last reading, all that it counted has expired.
  local function level_now(budget)
    local is_outdated = now > max(budget.reset_at, budget.seen_at + budget.span)
    return is_outdated and max(budget.level, budget.limit / 4) or budget.level
  end

  function windows.restrict(plan, budget, reason)
    local kept = kept_for_calls(plan.lane, plan.ask, budget.limit)
    if not budget.level then
      return restrict_by_policy(plan, budget, kept, reason)
    end
    local own_room, opens_at = own_account(budget, plan.lane, kept, plan.load.flying)
    kept = kept + (is_shared(budget) and floor(budget.limit * LEFT_FOR_OTHERS) or 0)
    local left = (level_now(budget) - kept) / costs.of_one(budget, plan.ask.size)
    local room = max(left - plan.load.flying, own_room)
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
      ramp.keep_warm(plan.lane, opens_at < huge and now + wait or now)
    end
  end

  function windows.left(budget)
    if budget.level and now < budget.reset_at then
      return budget.level, budget.reset_at - now
    end
  end

  function windows.lapses_at(budget)
    return budget.reset_at
  end
end
