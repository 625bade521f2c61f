-- What one cycle says about an unannounced limit. A cycle is a stretch of successes and the block
-- that ended it: {served, began, first_refused, last_refused, resumed, crowd, was_named}.

local infer
do
  local SAFETY = 0.98
  local FIRST_CAUTION, MOST_CAUTION = 8 * SECOND, MINUTE
  local BRIEF_BLOCK = 400
  local LONG_BLOCK = 1200 -- more than the one second to which any wait may be rounded up

  local function active(cycle)
    return max(cycle.first_refused - cycle.began, 1)
  end

  local function blocked(cycle)
    return cycle.resumed - cycle.first_refused
  end

  local function length(cycle)
    return max(cycle.resumed - cycle.began, 1)
  end

  -- Windows are whole seconds long, and the wait that showed this one's end was rounded up.
  local function window_of(cycle)
    local span = length(cycle)
    return span < 950 and span or floor(span / SECOND + 0.05) * SECOND
  end

  local function was_burst(cycle)
    return active(cycle) < max(800, length(cycle) / 3)
  end

  -- The fewer requests a rate was measured on, the more boldly it is corrected.
  local function gain_for(cycle)
    return clamp((6 / cycle.served) ^ 2, 0.02, 1)
  end

  -- Between two moments when a bucket was empty, it gave exactly what it regained.
  local function refill(learning, cycle)
    return cycle.served / max(cycle.last_refused - learning.last_cycle.last_refused, 1)
  end

  -- A long block, or one that probes have timed, shows a window: this rate is very likely its own.
  local function first_rate(rate, cycle)
    local guess = { rate = SAFETY * rate, gain = gain_for(cycle), span = SECOND }
    if blocked(cycle) > LONG_BLOCK then
      guess.span = min(window_of(cycle), 5 * blocked(cycle), MINUTE)
      guess.ceiling, guess.caution = not was_burst(cycle) and rate or nil, 3 * guess.span
    elseif blocked(cycle) > BRIEF_BLOCK and not cycle.was_named and was_burst(cycle) then
      guess.ceiling, guess.caution = rate, FIRST_CAUTION
    elseif not was_burst(cycle) then
      guess.gain = max(guess.gain, 0.05)
    end
    return guesses.rate.new(guess)
  end

  -- A brief block after a first burst is a bucket's doing, or that of a limit on requests at
  -- once. A second look tells them apart, and shows the bucket's rate.
  local function after_brief_block(learning, cycle)
    local last = learning.last_cycle
    if not last then
      local looks_again = length(cycle) < 700 or cycle.crowd >= 6
      return not looks_again and first_rate(cycle.served / window_of(cycle), cycle) or nil
    elseif cycle.crowd >= max(0.75 * last.crowd, 5) and cycle.served >= 2 * cycle.crowd then
      return guesses.slots.new(min(cycle.crowd, last.crowd) - 1)
    end
    learning.is_bucket = cycle.served < last.served
    return first_rate(refill(learning, cycle), cycle)
  end

  local function from_unpaced(learning, cycle)
    if blocked(cycle) <= BRIEF_BLOCK then
      return after_brief_block(learning, cycle)
    elseif blocked(cycle) > LONG_BLOCK and was_burst(cycle) and not learning.is_no_window then
      return guesses.window.new(cycle.served, window_of(cycle), cycle.began, cycle.first_refused)
    end
    return first_rate(cycle.served / window_of(cycle), cycle)
  end

  -- Refused as a new window should have opened: the window is longer than was thought.
  local function after_window(learning, cycle, guess)
    if cycle.served <= guess.limit / 10 and guess.span < HOUR then
      local span = window_of({ began = learning.previous_began, resumed = cycle.resumed })
      span = clamp(span, guess.span + SECOND, guess.span + blocked(cycle) + SECOND)
      local long_ago = cycle.resumed - span - SECOND
      return guesses.window.new(guess.limit, span, long_ago, long_ago)
    end
    local next_guess = cycle.served > 0 and from_unpaced(learning, cycle) or nil
    if
      next_guess
      and next_guess.log
      and cycle.served > 0.8 * guess.limit
      and cycle.served < guess.limit
    then
      next_guess.limit = ceil(0.96 * next_guess.limit) -- just short: another client has the rest
      next_guess.test_after = now + 20 * next_guess.span
    end
    return next_guess
  end

  local function after_slots(learning, cycle, guess)
    local fits = cycle.crowd > max(3, guess.slots / 3) and cycle.served >= 2 * guess.slots
    if fits and blocked(cycle) <= BRIEF_BLOCK then
      return guesses.slots.new(min(cycle.crowd, guess.slots) - 1)
    end
    return first_rate(refill(learning, cycle), cycle)
  end

  -- Whether the upstream is a bucket deep enough to have saved all that we left unspent.
  local function lost_nothing(learning, cycle, guess)
    local depth, rate = learning.depth or 0, refill(learning, cycle)
    local is_second_look = not guess.caution and guess.span <= SECOND
    learning.is_bucket = learning.is_bucket or is_second_look and cycle.served < 0.7 * depth
    local unspent = rate * blocked(cycle) + (rate - guess.first_rate) * active(cycle) / 2
    return learning.is_bucket and unspent < 0.8 * depth and depth > 10
  end

  -- Whatever passed beyond the bucket's depth was its refill. Returns the best such estimate from
  -- the last few steps, and how far off it may be: the count is uncertain by a few requests.
  local function beyond_depth(depth, cycle, guess)
    local served, best, doubt = 0, 0, huge
    for _, step in ipairs(guess.steps) do
      served = served + step.served
      local taken = max(cycle.first_refused - step.began, 1)
      if (served - depth) / taken > best then
        best, doubt = (served - depth) / taken, 2.5 / taken
      end
    end
    return best > 0 and best + doubt or 0, doubt
  end

  -- The highest rate that the cycle shows to be safe, and the lowest that it shows not to be.
  local function bracket(learning, cycle, guess)
    if lost_nothing(learning, cycle, guess) then
      local rate = refill(learning, cycle)
      return SAFETY * rate, rate
    end
    local depth = learning.depth or huge
    local bound, doubt = beyond_depth(depth, cycle, guess)
    local safe, ceiling = SAFETY * max(cycle.served / length(cycle), bound), guess.rate
    if depth < guess.rate * guess.span / 3 and bound > 0 then
      ceiling = clamp(bound + doubt, safe, ceiling)
    elseif guess.lasted_at_rate then
      safe, ceiling = max(safe, 0.975 * guess.lasted_at_rate), (guess.lasted_at_rate + ceiling) / 2
    else
      local blocked_share = blocked(cycle) / max(length(cycle), guess.span)
      local cut = 0.025 + (learning.cuts and 0.3 or 0.1) * blocked_share -- deeper if one has failed
      safe = max(safe, (1 - cut) * min(guess.rate, cycle.served / active(cycle)))
    end
    return min(safe, SAFETY * guess.rate), min(ceiling, guess.rate)
  end

  local function after_rate(learning, cycle, guess)
    if blocked(cycle) > guess.span + LONG_BLOCK then
      return first_rate(cycle.served / length(cycle), cycle)
    end
    local rate, ceiling = bracket(learning, cycle, guess)
    local is_confirmed = guess.caution and math.abs(rate / guess.first_rate - 1) < 0.05
    local caution =
      max(is_confirmed and 2 * guess.first_caution or 0, 12 * blocked(cycle), FIRST_CAUTION)
    return guesses.rate.new({
      rate = rate,
      gain = clamp((ceiling / rate - 1) / 3, 0.01, 1),
      span = guess.span,
      ceiling = ceiling,
      caution = min(caution, MOST_CAUTION),
    })
  end

  -- A long block belongs to a long window, of which a short or slow stretch saw only the end.
  -- The backlog that has gathered will measure it afresh.
  local function saw_too_little(cycle, guess)
    local is_mostly_block = blocked(cycle) > max(30 * SECOND, active(cycle))
    return blocked(cycle) > HOUR
      or is_mostly_block and (guess and guess.rate or not was_burst(cycle))
  end

  local AFTER = { rate = after_rate, window = after_window, slots = after_slots }

  -- The next guess, or nil to go on unpaced.
  function infer(learning, cycle)
    local guess = learning.guess
    if not guess and not learning.last_cycle and was_burst(cycle) then
      learning.depth = cycle.served
    end
    if saw_too_little(cycle, guess) then
      return nil
    elseif guess then
      return AFTER[guess.shape](learning, cycle, guess)
    end
    return cycle.served >= (learning.last_cycle and 1 or 4) and from_unpaced(learning, cycle) or nil
  end
end
