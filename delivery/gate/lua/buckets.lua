-- An announced budget that refills steadily. We mirror it by GCRA, as the time when it is full
-- again, and correct that by each reading. learning/gauges.py measures the refill.

-- A reading leaves out what was sent after its request. At worst it also leaves out those that
-- were in flight before it; at best the bucket has been refilling ever since it left.
local function level_bounds(budget, lane, reading)
  local level = reading.remaining - costs.since(budget, lane, reading)
  local overtaken = (reading.crowd - 1) * costs.of_usual(budget, lane)
  return level - overtaken, level + budget.refill * max(now - reading.sent_at, 0)
end

function buckets.read(budget, lane, reading)
  budget.refill = budget.refill or budget.limit / (reading.window or USUAL_FILL_TIME)
  budget.full_at, budget.cushion = budget.full_at or now, budget.cushion or FIRST_CUSHION
  if not reading.remaining then
    return
  end
  local level = budget.limit - max(budget.full_at - now, 0) * budget.refill
  if reading.refill then
    budget.refill, budget.is_measured = max(reading.refill, budget.limit / DAY), true
  end
  level = clamp(level, level_bounds(budget, lane, reading))
  budget.full_at = now + clamp((budget.limit - level) / budget.refill, 0, DAY)
  -- Jobs are booked at their mean size, so the cushion must also cover a larger one.
  local too_little = max(budget.limit * MOST_CUSHION, 2 * costs.of_usual(budget, lane))
  if reading.was_refused and reading.remaining < too_little then
    budget.cushion = min(budget.cushion * 1.5, MOST_CUSHION)
  end
end

function buckets.restrict(plan, budget, reason)
  local cost = costs.of_one(budget, plan.ask.size)
  local kept = budget.limit * budget.cushion + plan:kept_for_calls(budget.limit)
  local is_settled = plan.load.flying == 0
  local credit = max(budget.limit - kept - cost, 0) / budget.refill
  budget.full_at = min(budget.full_at, now + DAY)
  -- A refill that is only assumed is measured by the next reading, so that must come soon.
  if is_settled and budget.unit == 'requests' and budget.reading and not budget.is_measured then
    budget.full_at = min(budget.full_at, (plan.lane.last_sent_at or now) + RECHECK + credit)
  end
  local pace = plan:pace(budget, cost / budget.refill, credit, reason)
  pace.recheck, pace.is_certain, pace.is_imposed = not is_settled and RECHECK, is_settled, true
end
