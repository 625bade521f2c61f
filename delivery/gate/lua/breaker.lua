-- When a lane keeps failing, its jobs wait while single probes test it. Calls pass, and count
-- as probes.

breaker.REASON = 'the breaker, since the upstream keeps failing'

local function broken_key(note)
  return 'gate:lanes:' .. note.route .. ':broken'
end

local function count_failure(lane, report, note)
  lane.failures, lane.failing_since = lane.failures + 1, lane.failing_since or report.sent_at
  local booked_at = min(lane.failing_since, lane.last_sent_at) -- a request may leave much later
  local was_crowded = (lane.crowded_at or -huge) >= booked_at - SAME_MOMENT
  local run = (was_crowded and RUN_FAILED or RUN_ALONE) + RUN_PER_FLAKINESS * (lane.flakiness or 0)
  if not lane.breaker and lane.failures >= (report.outcome == 'barred' and RUN_BARRED or run) then
    lane.breaker, lane.halted_at = { opened_at = now }, now
    lane[LEARNER] = not (report.is_doubtful and lane.answered_at) and lane[LEARNER] or nil
    store.announce(note, 'breaker_opened', { failures = lane.failures })
  end
  if lane.breaker then
    lane.breaker.probe_at = now + clamp(since(lane.breaker.opened_at) / 4, SOONEST, LATEST)
    store.list(broken_key(note), note, HOUR)
  end
end

local function count_success(lane, report, note)
  local strays = min(lane.failures, RUN_FAILED) -- an outage is not flakiness
  local share = (1 - (1 - (lane.flakiness or 0)) * KEPT ^ strays) * KEPT ^ report.count
  lane.flakiness = share > 0.001 and share or nil
  if lane.breaker then
    store.announce(note, 'breaker_closed', { open_s = since(lane.breaker.opened_at) / SECOND })
    redis.call('ZREM', broken_key(note), note.lane)
    slow_start.restart(lane, now)
    lane.outage = { ended_at = now, lasted = LIMITED_FOR + since(lane.breaker.opened_at) }
  end
  lane.breaker, lane.failures, lane.failing_since = nil, 0, nil
end

-- A bare 503 soon after a success may be a limiter's. If they go on, they are an outage, unless
-- they came back as soon as the last ended: a slow limit does that.
function breaker.interpret(lane, report)
  if report.outcome == 'unavailable' then
    local state, outage = lane[LEARNER] or {}, lane.outage
    if outage and since(outage.ended_at) < LIMITED_FOR then
      state.limited_for = min(3 * outage.lasted, LONGEST_LIMITED)
    end
    local patience = (state.limited_for or LIMITED_FOR) + 3 / ((state.usage or NONE).rate or huge)
    local is_passing = not lane.breaker and since(lane.answered_at) < patience
    report.outcome, report.is_doubtful = is_passing and 'refused' or 'failed', true
  end
end

function breaker.hear(lane, report, note)
  local is_served = report.outcome == 'served'
  lane.served_at = is_served and max(lane.served_at or 0, report.sent_at) or lane.served_at
  lane.unserved_since = not is_served and (lane.unserved_since or now) or nil
  if report.outcome == 'failed' or report.outcome == 'barred' then
    count_failure(lane, report, note)
  elseif is_served and report.sent_at >= (lane.failing_since or 0) - SAME_MOMENT then
    count_success(lane, report, note)
  end
end

function breaker.restrict(plan)
  if plan.lane.breaker and not plan.ask.for_calls then
    plan:probe(min(plan.lane.breaker.probe_at, now + RECHECK), breaker.REASON, LATEST)
  end
end
