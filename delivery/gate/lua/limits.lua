-- The limits that an operator configured. Each is a bucket, kept as the time when it is full again.

local limits = {}
do
  local REASON = "the route's rate limit"

  -- With no burst, `limit` sends are spread over a little more than the window. Most of that
  -- margin is the grace for a late send; the rest is left to the network.
  local function shape(limit)
    local window = limit.window_ms
    if limit.burst then
      local interval = window / limit.limit
      return interval, interval * (limit.burst - 1), max(50, interval * limit.burst / 10)
    end
    local margin = clamp(window * 0.04, min(window * 0.1, 20), 500)
    return (window + margin) / limit.limit, 0, max(margin * 0.7, 14)
  end

  local function bucket_of(owner, place, limit, interval)
    local name = place .. '/' .. limit.window_ms
    owner.buckets = owner.buckets or {}
    local bucket = owner.buckets[name] or { full_at = 0, interval = interval }
    owner.buckets[name] = bucket
    if bucket.interval ~= interval then -- the limit was edited: what was spent stays spent
      bucket.full_at = now + max(bucket.full_at - now, 0) / bucket.interval * interval
      bucket.interval = interval
    end
    return bucket
  end

  local function owner_of(limit, lane, note)
    return limit.per == 'route' and store.route(note) or lane
  end

  -- Whoever may book furthest ahead gets the next slot of a bucket that lanes share: calls, then
  -- lanes that have had none lately, then the rest.
  local function take_turns(plan, route, interval)
    if plan.ask.for_calls then
      route.called_at = now
    end
    plan.shares_with_calls = plan.shares_with_calls or now - (route.called_at or -huge) < HOUR
    plan.had_a_turn = plan.had_a_turn or now - (plan.lane.last_sent_at or -huge) < 20 * interval
  end

  function limits.restrict(plan)
    for place, limit in ipairs(plan.note.limits or NONE) do
      local interval, credit, grace = shape(limit)
      local owner = owner_of(limit, plan.lane, plan.note)
      local bucket = bucket_of(owner, place, limit, interval)
      store.keep_until(owner, now + interval + credit)
      plan:pace({
        bucket = bucket,
        interval = interval,
        credit = credit,
        reason = REASON,
        is_certain = true,
      })
      plan.grace = min(plan.grace or huge, grace)
      if limit.per == 'route' then
        take_turns(plan, owner, interval)
      end
    end
  end

  -- Unsent tickets come back, less what the bucket would have regained anyway.
  function limits.refund(lane, note, unused)
    for place, limit in ipairs(note.limits or NONE) do
      local interval = shape(limit)
      local bucket = bucket_of(owner_of(limit, lane, note), place, limit, interval)
      if (bucket.last_at or 0) <= now then
        local regained = max(now - unused.earliest, 0)
        bucket.full_at = bucket.full_at - max(unused.count * interval - regained, 0)
      end
    end
  end
end
