-- Enforces the three shapes of rule that the learner gives; learning/terms.py explains their
-- fields. Each counts in the rule's `usage`, and reports how its tests fare.

learned.REASON = 'a limit learned from refusals'
local REASON = learned.REASON
local rate, window, slots = {}, {}, {}
learned.shapes = { rate = rate, window = window, slots = slots }

function rate.restrict(plan, rule, usage)
  plan:spread(usage, 1 / usage.rate, rule.burst, REASON)
end

-- Sends that had to wait move the rate along its schedule.
function rate.spend(plan, rule, usage, offer, state)
  if plan.is_ending and usage.rate < 1.25 * rule.low then
    usage.rate = rule.low
  elseif since(usage.held_at) < 100 + 1 / usage.rate then
    local count, step, sends, rates = (usage.count or 0) + offer.count, 2, rule.sends, rule.rates
    while sends[step] and sends[step] < count do
      step = step + 1
    end
    if not sends[step] then
      state.rule, state.usage = nil, nil
      return
    end
    local share = (count - sends[step - 1]) / max(sends[step] - sends[step - 1], 1e-3)
    local raised = rates[step - 1] * (rates[step] / rates[step - 1]) ^ share
    usage.full_at = now + (usage.full_at - now) * usage.rate / raised
    usage.count, usage.rate = count, raised
  end
end

function rate.refund(usage, count)
  usage.full_at = usage.full_at - count / usage.rate
end

-- A refusal lets two more go at once: a real limit refuses those too, and a stray does not.
-- The extra one is paid back once the refusals have stopped.
function rate.refused(state)
  state.usage.owed = (state.usage.owed or 0) + 1
  rate.refund(state.usage, 2)
end

function rate.served(state)
  if state.usage.owed and state.alarm.score == 0 then
    rate.refund(state.usage, -state.usage.owed)
    state.usage.owed = nil
  end
end

-- Since when sends count against the limit; and on the clock, when they all cease to.
local function counted_from(rule, state, lane)
  local margin = timing.margin(lane, rule.span)
  if not rule.on_clock then
    return now - rule.span - margin
  end
  local start = floor((now - skew - CLOCK_MARGIN) / rule.span) * rule.span + skew
  return start - state.refusal_took / 2 - margin, start + rule.span + CLOCK_MARGIN
end

-- A test goes a whole number of seconds before the window opens: if it is refused, a wait rounded
-- up to whole seconds then costs no time. Failing that it closely follows the burst. A short window
-- may really be a faster bucket, which is given time to refill.
local function test_time(plan, rule, state, opens_at)
  local overtakes_none = plan.load.flying == 0 and 20 or min(60 + 3 * state.refusal_took, 500)
  local is_short = rule.span <= SHORT_WINDOW
  local refills = is_short and min(rule.span / (rule.limit + 0.5), LONGEST_REFILL) or 0
  local clear_at, reset = plan.lane.last_sent_at + max(overtakes_none, refills), rule.reset_between
  local rested_at = (state.usage.tested_at or -huge) + rule.span / 2
  local soonest = max(rule.test_after, rested_at, clear_at, now - TEST_SLACK)
  if rule.test_lead then
    return opens_at - rule.test_lead >= soonest and opens_at - rule.test_lead or huge
  end
  local whole = opens_at - floor((opens_at - soonest) / SECOND) * SECOND
  local is_overdue = now > max(rule.test_by, rested_at + rule.test_by - rule.test_after)
  -- Once a fixed window has started afresh, a test would pass for no reason.
  local windows_since = reset and ceil((opens_at - reset[2] + 1) / rule.span) - 1
  local may_have_reset = reset and whole >= reset[1] + windows_since * rule.span
  if not rule.tests_at_once and whole < opens_at and (is_overdue or not may_have_reset) then
    return whole
  end
  local follows_burst = soonest < min(clear_at + 2 * TEST_SLACK, opens_at - 300)
  local is_cheap = follows_burst and is_short
  return (rule.tests_at_once or is_overdue or is_cheap) and soonest or huge
end

-- Nothing is kept for calls until the limit is trusted, since only a full window can be tested.
function window.restrict(plan, rule, usage, state)
  local kept = rule.is_trusted and plan:kept_for_calls(rule.limit) or 0
  local usable, from, opens_at = rule.limit - kept + 0.01, counted_from(rule, state, plan.lane)
  local room = usable - send_log.spent_since(usage.log, from)
  if room >= 1 then
    plan:cap(room, REASON, plan.poll)
    return plan:spread(usage, rule.interval, 4, REASON)
  end
  opens_at = opens_at or send_log.falls_to(usage.log, usable - 1, now - from)
  local may_test = room + kept < 1 and not plan.is_ending
  local test_at = may_test and test_time(plan, rule, state, opens_at) or huge
  slow_start.keep_warm(plan.lane, opens_at)
  if usage.test_serial and plan.load.flying > 0 then
    plan:cap(0, REASON, min(opens_at - now, plan.poll))
  elseif test_at >= opens_at or test_at > now then
    plan:cap(0, REASON, timing.ahead_of(min(test_at, opens_at) - now))
  else
    plan:cap(1, REASON, plan.poll)
    plan.tested_opening, plan.tested_usage, plan.is_probe = opens_at, usage, true
  end
end

function window.spend(plan, rule, usage, offer, state)
  if plan.tested_usage == usage then
    usage.test_serial, usage.tested_opening = plan.lane.sent, plan.tested_opening
    usage.tested_at = now
  end
  local from = counted_from(rule, state, plan.lane)
  for place = 1, offer.count do
    send_log.add(usage.log, now + (offer.delays and offer.delays[place] or 0), 1, rule.span, from)
  end
end

function window.refund(usage, count)
  send_log.take_back(usage.log, count)
end

-- Returns whether the refusal was expected: it is the test's, and its wait ends with the window.
function window.refused(state, report)
  local usage = state.usage
  window.refund(usage, 1)
  if report.serial == usage.test_serial then
    local overrun = report.wait and report.sent_at + report.wait - usage.tested_opening or 0
    usage.test_serial = nil
    reviews.request(state, { kind = 'failed', wait = report.wait, overrun = overrun })
    return math.abs(overrun) < EXPECTED_OVERRUN
  end
end

function window.served(state, report, lane)
  local ends_long_hold = report.serial == lane.probe_serial and not state.rule.test_lead
  if report.serial == state.usage.test_serial or ends_long_hold then
    reviews.request(state, { kind = 'passed' }, true)
  end
  send_log.postpone(state.usage.log, report, timing.arrival(lane, report, state.rule.span))
end

function slots.restrict(plan, rule)
  plan:cap(rule.limit - plan.load.flying, REASON, plan.poll)
end

function slots.spend() end -- what is in flight says it all

slots.refund = slots.spend

function slots.refused(state, report)
  if report.crowd > state.rule.proven then
    reviews.request(state, { kind = 'failed', wait = report.wait }, true)
    return true
  end
end

function slots.served(state, report)
  local rule, usage = state.rule, state.usage
  usage.count = (usage.count or 0) + (report.crowd >= rule.limit - 1 and report.count or 0)
  if usage.count >= rule.run_needed and not state.findings then
    reviews.request(state, { kind = 'passed' })
  end
end
