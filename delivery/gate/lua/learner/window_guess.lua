-- So many requests within any window. When they are spent, one more now and then tests the limit.
-- What outlasts one guess is in the learner's `window`: see window_fit.lua.

guesses.window = {}
do
  local shape = guesses.window
  local TEST_SLACK = 100 -- how late a test may go
  local TEST_EVERY = 100 -- requests, at most
  local TEST_PRICE = 30 -- a test that lost time is not repeated for this many times as long
  local MOST_UNDER_WAY = 10 -- refusals, should the limit have fallen
  local CLOCK_MARGIN = 30 -- the upstream's clock may be this far behind ours
  local SLICES = 40

  local function log_of(sent, total, since)
    local before, log = min(sent:at(since), total), history.new(since, 0)
    local slices = min(ceil(total - before), SLICES)
    for slice = 1, slices do
      local amount = (total - before) / slices
      history.append(log, sent:time_of(before + slice * amount - min(amount, 1) / 2), amount)
    end
    history.append(log, now, sent:at(huge) - total) -- the probe that ended the block
    return log
  end

  function shape.new(fit, sent, block, test_after)
    local log = log_of(sent, block.total, now - fit.span - 500)
    return {
      shape = 'window',
      limit = fit.limit,
      span = fit.span,
      on_clock = fit.on_clock,
      log = log,
      test_after = test_after,
    }
  end

  -- Since when sends count against the limit; and on the clock, when they all cease to.
  local function counted_from(guess, state, lane)
    local margin = timing.margin(lane, guess.span)
    if not guess.on_clock then
      return now - guess.span - margin
    end
    local start = floor((now - CLOCK_MARGIN) / guess.span) * guess.span
    return start - state.refusal_took / 2 - margin, start + guess.span + CLOCK_MARGIN
  end

  local function spread(plan, guess, state)
    local shortest, longest = min(guess.span / 6, 2 * SECOND, 20 * guess.limit), guess.span / 2
    local length = clamp(guess.limit * state.refusal_took / MOST_UNDER_WAY, shortest, longest)
    guess.full_at = guess.full_at or now
    plan:spread(guess, length / guess.limit, 4, GUESSED)
  end

  -- A fixed window may start afresh before our account does, and a test after that would
  -- pass for no reason.
  local function may_have_reset(guess, state, opens_at, time)
    local block = state.blocks[1]
    local windows_since = ceil((opens_at - guess.span - block.open_by + 1) / guess.span)
    local is_unknown = state.window.has_straddled and not guess.on_clock
    return is_unknown and time >= block.shut_until + windows_since * guess.span
  end

  -- A test goes a whole number of seconds before the window opens: if it is refused, a wait rounded
  -- up to whole seconds then costs no time. Failing that it closely follows the burst.
  local function test_time(plan, guess, state, opens_at)
    local overtakes_none = plan.load.flying == 0 and 20 or min(60 + 3 * state.refusal_took, 500)
    local clear_at = plan.lane.last_sent_at + overtakes_none
    local soonest = max(guess.test_after, clear_at, now - TEST_SLACK)
    local whole = opens_at - floor((opens_at - soonest) / SECOND) * SECOND
    local patience = max(guess.span, state.blocks[1].wait and 10 * SECOND or 2 * SECOND)
    local is_overdue = now > guess.test_after + patience
    if state.window.trust == 0 and guess.limit < 32 then
      return soonest -- so few may well have been no limit at all
    elseif
      whole < opens_at and (is_overdue or not may_have_reset(guess, state, opens_at, whole))
    then
      return whole
    end
    local follows_burst = soonest < min(clear_at + 2 * TEST_SLACK, opens_at - 300)
    return (is_overdue or follows_burst and guess.span <= 2 * SECOND) and soonest or huge
  end

  local function wait_or_test(plan, guess, state, opens_at, may_test)
    local test_at = may_test and test_time(plan, guess, state, opens_at) or huge
    ramp.keep_warm(plan.lane, opens_at)
    if guess.test_serial and plan.load.flying > 0 then
      plan:cap(0, GUESSED, min(opens_at - now, plan.poll))
    elseif test_at >= opens_at then
      plan:cap(0, GUESSED, timing.ahead_of(opens_at - now))
    elseif test_at > now then
      plan:cap(0, GUESSED, test_at - now)
    else
      plan:cap(1, GUESSED, plan.poll)
      plan.tested_opening = opens_at
    end
  end

  -- Nothing is kept for calls until the limit is confirmed, since only a full window can be tested.
  function shape.restrict(plan, guess, state)
    local kept = state.window.trust > 0 and kept_for_calls(plan.lane, plan.ask, guess.limit) or 0
    local usable, since, opens_at = guess.limit - kept + 0.01, counted_from(guess, state, plan.lane)
    local room = usable - history.spent_since(guess.log, since)
    if room >= 1 then
      plan:cap(room, GUESSED, plan.poll)
      spread(plan, guess, state)
    else
      local may_test = room + kept < 1 and not plan.is_ending
      opens_at = opens_at or history.falls_to(guess.log, usable - 1, now - since)
      wait_or_test(plan, guess, state, opens_at, may_test)
    end
  end

  function shape.spend(guess, plan, offer, state)
    if plan.tested_opening then
      guess.test_serial, guess.tested_opening = plan.lane.sent, plan.tested_opening
      guess.test_after = now + guess.span / 2
    end
    history.forget_before(guess.log, (counted_from(guess, state, plan.lane)))
    for place = 1, offer.count do
      history.add(guess.log, now + (offer.delays and offer.delays[place] or 0), 1, guess.span)
    end
  end

  function shape.refund(guess, count)
    history.take_back(guess.log, count)
  end

  function shape.served(guess, reply, state, lane)
    if reply.serial == guess.test_serial then
      state.window.trust, state.window.was_outgrown = max(state.window.trust - 1, 0), true
      return guesses.rate.search(max(2 * guess.limit / guess.span, 20 / SECOND))
    end
    history.postpone(guess.log, reply, timing.arrival(lane, reply, guess.span))
    return guess
  end

  -- A refused test bears the guess out, unless its wait ends a second or more from the opening.
  function shape.refused(guess, reply, state)
    shape.refund(guess, 1)
    if reply.serial ~= guess.test_serial then
      return false
    end
    local known, span = state.window, guess.span
    local overrun = reply.wait and reply.sent_at + reply.wait - guess.tested_opening or 0
    local lost_time = reply.wait and overrun + state.refusal_took or 0
    local rest = max(TEST_EVERY / guess.limit * span, TEST_PRICE * lost_time, known.rest * span)
    guess.test_serial, guess.test_after = nil, now + rest - span / 2
    local was_expected = math.abs(overrun) < 950
    known.trust, known.was_outgrown = was_expected and min(known.trust + 1, 3) or 0, nil
    return was_expected
  end

  function shape.per_second(guess)
    return guess.limit / guess.span * SECOND
  end
end
