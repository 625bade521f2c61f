-- The budgets that replies announce, each tracked by itself as a window or a bucket.

local budgets = {}
do
  local MOST_BUDGETS, LARGEST = 8, 1e15
  -- `limit_near` is raised at the first, and again only after the second.
  local NEAR, CLEAR = 0.1, 0.25

  local function kind_of(budget)
    return budget.is_bucket and buckets or windows
  end

  local function bounded(value, scale, most)
    return value and value == value and clamp(value * scale, 0, most) or nil
  end

  local function reading_of(announced, reply)
    local window = bounded(announced.window_s, SECOND, 31 * DAY)
    return {
      remaining = bounded(announced.remaining, 1, LARGEST),
      reset = bounded(announced.reset_s, SECOND, DAY),
      reset_at = bounded(announced.reset_at, SECOND, LARGEST),
      window = window and max(window, 1),
      sent_at = reply.sent_at,
      serial = reply.serial,
      bytes_through = reply.bytes_through,
      crowd = reply.crowd,
      was_refused = reply.outcome == 'refused' or nil,
    }
  end

  local function make_room(all)
    local count, stalest = 0, nil
    for key, budget in pairs(all) do
      count = count + 1
      stalest = stalest and all[stalest].heard_at <= budget.heard_at and stalest or key
    end
    if count >= MOST_BUDGETS then
      all[stalest] = nil
    end
  end

  -- Some upstreams show whichever window is nearest under one name, so the key has the limit.
  local function budget_for(lane, announced, limit)
    local name = announced.name:sub(1, 64)
    local key = announced.bucket and name or name .. '/' .. (limit or '')
    lane.budgets = lane.budgets or {}
    if not lane.budgets[key] then
      make_room(lane.budgets)
      lane.budgets[key] =
        { name = name, unit = announced.unit, is_bucket = announced.bucket or nil }
    end
    return lane.budgets[key]
  end

  local function warn_if_near(budget, remaining)
    if remaining > budget.limit * CLEAR then
      budget.is_near = nil
    elseif remaining <= budget.limit * NEAR and not budget.is_near then
      budget.is_near = true
      announce('limit_near', { budget = budget.name, limit = budget.limit, remaining = remaining })
    end
  end

  -- Returns whether the budget is too low for one more request.
  local function read(lane, announced, reply, load)
    local reading, limit = reading_of(announced, reply), bounded(announced.limit, 1, LARGEST)
    if
      not reading.remaining and not (limit and (reading.window or announced.unit == 'concurrent'))
    then
      return false
    end
    local budget = budget_for(lane, announced, limit)
    budget.limit =
      max(limit or max(budget.limit or 0, reading.remaining + 1), reading.remaining or 0, 1)
    budget.heard_at, budget.is_advisory = now, announced.advisory or nil
    if budget.log then
      history.postpone(budget.log, reply, timing.arrival(lane, reply, budget.span))
    end
    kind_of(budget).read(budget, lane, reading, load)
    store.keep_until(lane, min(budget.reset_at or budget.full_at, now + 2 * DAY))
    if not reading.remaining then
      return false
    end
    if not budget.reading or reading.serial >= budget.reading.serial then
      budget.reading = reading
      warn_if_near(budget, reading.remaining)
    end
    local size = lane.bytes / max(lane.sent, 1)
    return not budget.is_advisory and reading.remaining < max(2 * costs.of_one(budget, size) - 1, 1)
  end

  local function drop_lapsed(lane, reply)
    for key, budget in pairs(lane.budgets) do
      if budget.heard_at < now and reply.sent_at > kind_of(budget).lapses_at(budget) then
        lane.budgets[key] = nil
      end
    end
  end

  -- Returns whether a spent budget explains a refusal.
  function budgets.hear(lane, reply, load)
    local is_spent = false
    for _, announced in ipairs(reply.budgets or NONE) do
      is_spent = read(lane, announced, reply, load) or is_spent
    end
    if lane.budgets and reply.outcome == 'served' then
      drop_lapsed(lane, reply)
    end
    return is_spent
  end

  -- A budget that runs out within minutes is likely the only one that a burst can meet.
  function budgets.cover_bursts(lane)
    for _, budget in pairs(lane.budgets or NONE) do
      local span = budget.span or budget.refill and budget.limit / budget.refill
      if span <= 2 * MINUTE and budget.reading and not budget.is_advisory then
        return true
      end
    end
  end

  function budgets.restrict(plan)
    for _, budget in pairs(plan.lane.budgets or NONE) do
      local reason = "the upstream's budget '" .. budget.name .. "'"
      if budget.unit == 'concurrent' then
        plan:cap(budget.limit - plan.load.flying, reason, plan.poll)
      elseif not budget.is_advisory then
        kind_of(budget).restrict(plan, budget, reason)
      end
    end
  end

  function budgets.spend(lane, time, count)
    for _, budget in pairs(lane.budgets or NONE) do
      kind_of(budget).spend(budget, lane, time, count)
    end
  end

  function budgets.refund(lane, unused)
    for _, budget in pairs(lane.budgets or NONE) do
      kind_of(budget).refund(budget, unused)
    end
  end

  function budgets.describe(lane)
    local states = {}
    for _, budget in pairs(lane.budgets or NONE) do
      local remaining, reset = kind_of(budget).left(budget)
      states[#states + 1] = {
        name = budget.name,
        unit = budget.unit,
        limit = budget.limit,
        remaining = remaining,
        reset_s = reset and reset / SECOND,
      }
    end
    table.sort(states, function(a, b)
      return a.name < b.name
    end)
    return states
  end
end
