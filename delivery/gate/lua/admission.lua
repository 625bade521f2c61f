-- One ask, put to every rule.

local RULES = { tenth, holders, limits, budgets, learner, breaker, slow_start, pause }
local OPERATORS_RULES = { tenth, holders, limits, breaker } -- all that hold where replies don't
local UPSTREAMS_RULES = { [budgets] = true, [learner] = true, [pause] = true }
local SATISFIED = { ask_again = 0 }

local function horizon_of(plan)
  if plan.ask.for_calls or plan.ask.again or plan.is_owed then
    return plan.ask.for_calls and HORIZON or HORIZON_WHEN_LATE
  end
  local has_calls = plan.shares_with_calls or since(plan.lane.called_at) < HOUR
  local horizon = has_calls and HORIZON_BESIDE_CALLS or HORIZON
  local share = plan.had_a_turn and SHARE_AFTER_A_TURN or 1
  return horizon * (plan.ask.gives_way and SHARE_GIVING_WAY or share)
end

local function record_sends(plan, offer)
  local lane, count = plan.lane, offer.count
  local time = now + (offer.delays and offer.delays[count] or 0)
  lane.rested_after = since(lane.last_sent_at) > REST and lane.sent or lane.rested_after
  table.insert(offer.marks, { lane.sent, lane.bytes, plan.load.flying, lane.rested_after or 0 })
  lane.sent, lane.bytes = lane.sent + count, lane.bytes + count * plan.ask.size
  windows.spend(lane, time, count)
  learner.spend(plan, offer)
  holders.take(plan.load, plan.note, plan.ask, count)
  lane.last_sent_at = time
end

-- One request goes through a hold that has outlasted its ceiling.
local function probe(links, ask, lane)
  ask.count, ask.paced_from = 1, #links
  local offer = admission.answer(links, ask)
  lane.probe_serial = offer.count > 0 and lane.sent or nil
  offer.is_long, offer.is_probe = true, true
  return offer
end

-- A step is the place of a link, and negative for a rule that the upstream has no say in.
-- An ask for nothing only wants the lane's news, or says that no calls wait any more.
function admission.answer(links, ask)
  local offer, plan = { count = 0, ask_again = 0 }, plans.new(links[1].note, ask, HORIZON)
  if ask.count > 0 then
    for place, link in ipairs(links) do
      local lane = link.lane
      plan:turn_to(link)
      blocks.close_if_over(lane, link.load)
      lane.crowded_at = ask.count + link.load.flying > 1 and now or lane.crowded_at
      for _, rule in ipairs(place > (ask.paced_from or 0) and RULES or OPERATORS_RULES) do
        plan.step = UPSTREAMS_RULES[rule] and place or -place
        rule.restrict(plan)
      end
      lane.called_at = ask.for_calls and now or lane.called_at
      lane.call_ceiling = ask.ceiling or lane.call_ceiling
    end
    offer = plan:book(horizon_of(plan))
    offer.marks = offer.count > 0 and {} or nil
    offer.held_by = plan.held_by and math.abs(plan.held_by)
    local held = offer.count == 0 and links[plan.held_by]
    if held then
      local probe_at, wait = pause.probe_at(held, ask.ceiling), offer.known_wait or offer.ask_again
      offer.cause, offer.last_sent_at = ask.host and held.lane.cause, held.lane.last_sent_at
      offer.is_long = wait > max(ask.ceiling or 0, probe_at - now) or nil
      if offer.is_long and probe_at <= now then
        return probe(links, ask, held.lane)
      end
      offer.ask_again = offer.is_long and min(offer.ask_again, probe_at - now) or offer.ask_again
    elseif offer.count > 0 and offer.ask_again then -- by then a probe may be due
      offer.ask_again = min(offer.ask_again, max(plan.note.ceiling, SECOND))
    end
  end
  for place, link in ipairs(links) do
    offer.halted_at = ask.count == 0 and max(offer.halted_at or 0, link.lane.halted_at or 0) or nil
    if offer.count > 0 then
      plan:turn_to(link)
      record_sends(plan, offer)
    end
    if ask.count > 0 or ask.for_calls then -- a wait for one link must not hold the others' users
      holders.record_wait(link.load, ask, place == offer.held_by and offer or SATISFIED)
      tenth.record(link, ask, offer, place == (offer.held_by or place))
    end
  end
  return offer
end
