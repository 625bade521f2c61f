-- One ask, put to every rule.

local admit
do
  local RULES = { holders, limits, budgets, learning, breaker, ramp, pause }
  local HORIZON_BESIDE_CALLS = 45
  local HORIZON_WHEN_LATE = 250
  local SHARE_AFTER_A_TURN = 0.65

  -- A call waits for the sends that are already booked, so jobs book less far ahead beside calls.
  local function shorten_horizon(plan)
    if plan.shares_with_calls or now - (plan.lane.called_at or -huge) < HOUR then
      plan.horizon = HORIZON_BESIDE_CALLS
    end
    if plan.had_a_turn then
      plan.horizon = plan.horizon * SHARE_AFTER_A_TURN
    end
  end

  local function record_sends(plan, offer)
    local lane, count = plan.lane, offer.count
    local time = now + (offer.delays and offer.delays[count] or 0)
    offer.serial, offer.bytes, offer.crowd = lane.sent, lane.bytes, plan.load.flying
    lane.sent, lane.bytes = lane.sent + count, lane.bytes + count * plan.ask.size
    budgets.spend(lane, time, count)
    learning.spend(plan, offer)
    holders.take(plan.load, plan.note, plan.ask, count)
    lane.last_sent_at = time
  end

  function admit(lane, load, note, ask)
    local plan = Plan.new(lane, load, note, ask)
    if ask.count + load.flying > 1 then
      lane.crowded_at = now
    end
    for _, rule in ipairs(RULES) do
      rule.restrict(plan)
    end
    if ask.for_calls then
      lane.called_at = now
    elseif ask.again then
      plan.horizon = HORIZON_WHEN_LATE
    else
      shorten_horizon(plan)
    end
    local offer = plan:book()
    if offer.count > 0 then
      record_sends(plan, offer)
    end
    return offer
  end
end
