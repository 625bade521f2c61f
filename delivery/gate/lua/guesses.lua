-- The three shapes that an unannounced limit is guessed to have: an even rate, so many requests
-- a window, or so many at once. Each paces traffic, and now and then tries for more.

local guesses = { rate = {}, window = {}, slots = {} }
local GUESSED = 'a limit learned from refusals'

do -- An even rate, raised in steps. Each step that lasts makes the next one twice as bold.
  local shape = guesses.rate
  local SLOWEST = 1 / (15 * MINUTE)
  local GENTLEST, BOLDEST = 0.01, 1
  local STEPS_REMEMBERED = 5
  local NEAR = 0.95
  local OUTGROWN = 16 -- times the rate learned: the limit is gone

  -- `guess` has a `rate` in requests a millisecond, its first `gain`, and a `span` that each step
  -- must last. Steps close in on a `ceiling` that was met before, and rest below it for `caution`.
  function shape.new(guess)
    guess.shape, guess.rate = 'rate', max(guess.rate, SLOWEST)
    guess.first_caution = guess.caution
    guess.first_rate, guess.steps = guess.rate, { { began = now, served = 0 } }
    return guess
  end

  local function credit_of(guess, depth)
    return clamp(min(depth / 2 / guess.rate, guess.span / 4), 1 / guess.rate, MINUTE)
  end

  function shape.restrict(plan, guess)
    local credit = credit_of(guess, plan.lane.learning.depth or 0)
    guess.full_at = guess.full_at or now + credit
    plan:pace({ bucket = guess, interval = 1 / guess.rate, credit = credit, reason = GUESSED })
  end

  local function is_near_ceiling(guess)
    return guess.ceiling and guess.rate > NEAR * guess.ceiling
  end

  local function step_up(guess)
    local gain = guess.gain
    if is_near_ceiling(guess) and guess.caution > 0 then
      guess.caution, gain = 0, min(gain, 2 * GENTLEST)
    elseif guess.ceiling and not is_near_ceiling(guess) then
      gain = clamp((guess.ceiling / guess.rate - 1) / 3, GENTLEST, gain)
    end
    guess.lasted_at_rate = guess.rate
    guess.rate, guess.gain = guess.rate * (1 + gain), min(2 * gain, BOLDEST)
  end

  local function step_length(guess)
    return max(is_near_ceiling(guess) and guess.caution or 0, guess.span)
  end

  function shape.served(guess, _, reply)
    local step = guess.steps[1]
    step.served = step.served + reply.count
    if now - step.began >= step_length(guess) and step.served >= 4 then
      local was_in_use = step.served > 0.8 * guess.rate * (now - step.began)
      if was_in_use or now - (guess.held_at or 0) < 100 then
        step_up(guess)
      end
      table.insert(guess.steps, 1, { began = now, served = 0 })
      guess.steps[STEPS_REMEMBERED + 1] = nil
    end
    return guess.rate < OUTGROWN * guess.first_rate or guess.gain < BOLDEST or guess.rate < 0.2
  end

  function shape.per_second(guess)
    return guess.rate * SECOND
  end
end

do -- So many requests within any window. When they are spent, one more tests the limit.
  local shape = guesses.window
  local MOST_WINDOWS_UNTESTED = 4
  local TEST_SLACK = 100 -- how late a test may go
  local CLEAR_OF_THE_REST = 150 -- so that it overtakes none of them

  -- A burst gathers speed, so each quarter of it is taken to have ended this far through.
  local QUARTERS = { 0.55, 0.75, 0.9, 1 }

  -- The limit was spent between `began` and `ended`. The probe that has just passed counts too.
  function shape.new(limit, span, began, ended)
    local log = history.new(began, 0)
    for _, share in ipairs(QUARTERS) do
      history.append(log, began + share * (ended - began), limit / 4)
    end
    history.append(log, max(now, ended), 1)
    local guess = { shape = 'window', limit = limit, span = span, log = log, untested = 1 }
    guess.test_after = ended + span + 250
    return guess
  end

  local function reach(guess, lane)
    return guess.span + timing.margin(lane, guess.span)
  end

  -- If the limit has fallen, a gentler burst has fewer requests in flight when it finds out.
  local function spread(plan, guess)
    local interval = min(guess.span / 8, 2 * SECOND) / guess.limit
    guess.full_at = guess.full_at or now
    plan:pace({ bucket = guess, interval = interval, credit = 8 * interval, reason = GUESSED })
  end

  -- The test goes a whole number of seconds before the window opens: if it is refused, a wait
  -- rounded up to whole seconds then costs no time.
  local function wait_or_test(plan, guess, opens_at, may_test)
    local wait = opens_at - now
    ramp.keep_warm(plan.lane, opens_at)
    local soonest =
      max(guess.test_after, plan.lane.last_sent_at + CLEAR_OF_THE_REST, now - TEST_SLACK)
    local seconds_ahead = floor((opens_at - soonest) / SECOND)
    local until_test = wait - seconds_ahead * SECOND
    if guess.test_serial and plan.load.flying > 0 then
      plan:cap(0, GUESSED, min(wait, plan.poll))
    elseif not may_test or seconds_ahead < (guess.span > 3 * SECOND and 2 or 1) then
      plan:cap(0, GUESSED, timing.ahead_of(wait))
    elseif until_test > 0 then
      plan:cap(0, GUESSED, until_test)
    else
      plan:cap(1, GUESSED, plan.poll)
      plan.tested_opening = opens_at
    end
  end

  function shape.restrict(plan, guess)
    local usable = guess.limit - kept_for_calls(plan.lane, plan.ask, guess.limit)
    local span = reach(guess, plan.lane)
    local room = usable - history.spent_since(guess.log, now - span)
    if room >= 1 then
      plan:cap(room, GUESSED, plan.poll)
      spread(plan, guess)
    else
      local is_full = history.spent_since(guess.log, now - span) >= guess.limit
      wait_or_test(plan, guess, history.falls_to(guess.log, usable - 1, span), is_full)
    end
  end

  function shape.spend(guess, plan, time, count)
    if plan.tested_opening then
      guess.test_serial, guess.tested_opening = plan.lane.sent, plan.tested_opening
      guess.test_after = now + (guess.untested + 0.5) * guess.span
    end
    history.forget_before(guess.log, now - reach(guess, plan.lane))
    history.add(guess.log, time, count, guess.span)
  end

  function shape.served(guess, lane, reply)
    history.postpone(guess.log, reply, timing.arrival(lane, reply, guess.span))
    return reply.serial ~= guess.test_serial
  end

  function shape.expects_refusal(guess, reply)
    if reply.serial == guess.test_serial then
      guess.test_serial, guess.untested = nil, min(2 * guess.untested, MOST_WINDOWS_UNTESTED)
      history.take_back(guess.log, 1)
      return reply.sent_at + (reply.wait or 0) < guess.tested_opening + 900 -- or it is longer
    end
  end

  function shape.per_second(guess)
    return guess.limit / guess.span * SECOND
  end
end

do -- So many at once. After a run of successes, one more is tried.
  local shape = guesses.slots
  local FIRST_RUN, LONGEST_RUN = 50, 400

  function shape.new(slots)
    return { shape = 'slots', slots = slots, proven = slots, run = 0, run_needed = FIRST_RUN }
  end

  function shape.restrict(plan, guess)
    plan:cap(guess.slots - plan.load.flying, GUESSED, plan.poll)
  end

  function shape.served(guess, _, reply)
    guess.run = guess.run + (reply.crowd >= guess.slots - 1 and reply.count or 0)
    if guess.run >= max(guess.run_needed, 2 * guess.slots) then
      guess.run_needed = guess.slots > guess.proven and guess.run_needed / 2 or guess.run_needed
      guess.proven, guess.slots, guess.run = guess.slots, guess.slots + 1, 0
    end
    return true
  end

  function shape.expects_refusal(guess, reply)
    if reply.crowd > guess.proven then
      guess.run_needed = guess.slots > guess.proven and min(2 * guess.run_needed, LONGEST_RUN)
        or guess.run_needed
      guess.slots, guess.run = guess.proven, 0
      return true
    end
  end

  function shape.per_second(guess, lane)
    return guess.slots / max(lane.round_trip, 1) * SECOND
  end
end
