-- What one cycle says about an unannounced limit. A cycle is a stretch of successes and the block
-- that ended it: {served, began, first_refused, last_refused, resumed, crowd, was_named}.

local infer
do
  local SAFETY = 0.98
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
    return active(cycle) < max(1.5 * SECOND, length(cycle) / 4)
  end

  -- The fewer requests a rate was measured on, the more boldly it is corrected.
  local function gain_for(cycle)
    return clamp(2 / cycle.served, 0.005, 0.5)
  end

  -- Between two moments when a bucket was empty, it gave exactly what it regained.
  local function refill(learning, cycle)
    return cycle.served / max(cycle.last_refused - learning.last_cycle.last_refused, 1)
  end

  local function from_unpaced(learning, cycle)
    local last = learning.last_cycle
    if blocked(cycle) > LONG_BLOCK and was_burst(cycle) and not learning.is_no_window then
      return guesses.window.new(cycle.served, window_of(cycle), cycle.first_refused)
    elseif blocked(cycle) > BRIEF_BLOCK or not was_burst(cycle) and not last then
      local span = was_burst(cycle) and window_of(cycle) or length(cycle)
      local step = blocked(cycle) > LONG_BLOCK and not learning.is_no_window and min(span, MINUTE)
      return guesses.rate.new(SAFETY * cycle.served / span, gain_for(cycle), step or SECOND)
    elseif not last then
      return nil -- a bucket's first burst says nothing of its rate: take a second look
    elseif cycle.crowd >= max(0.75 * last.crowd, 2) and cycle.served >= 2 * cycle.crowd then
      return guesses.slots.new(min(cycle.crowd, last.crowd) - 1)
    end
    return guesses.rate.new(SAFETY * refill(learning, cycle), gain_for(cycle), SECOND)
  end

  -- Refused as a new window should have opened: the window is longer than was thought.
  local function after_window(learning, cycle, guess)
    if cycle.served <= guess.limit / 10 and learning.previous_began then
      local span = window_of({ began = learning.previous_began, resumed = cycle.resumed })
      span = clamp(span, guess.span + SECOND, guess.span + blocked(cycle) + SECOND)
      return guesses.window.new(guess.limit, span, cycle.resumed - span - SECOND)
    end
    return from_unpaced(learning, cycle)
  end

  local function after_slots(learning, cycle, guess)
    if cycle.crowd > 1 and cycle.served >= 2 * guess.slots and blocked(cycle) <= BRIEF_BLOCK then
      return guesses.slots.new(min(cycle.crowd, guess.slots) - 1)
    end
    return guesses.rate.new(SAFETY * refill(learning, cycle), gain_for(cycle), SECOND)
  end

  -- Whether the upstream can save up all that the block made us leave unspent.
  local function lost_nothing(learning, cycle)
    local unspent = min(cycle.served, cycle.served / active(cycle) * blocked(cycle))
    return unspent < 0.7 * (learning.depth or 0) or blocked(cycle) < BRIEF_BLOCK
  end

  local function after_rate(learning, cycle, guess)
    local proven, lasted = cycle.served / length(cycle), guess.lasted_at_rate
    if blocked(cycle) > guess.span + LONG_BLOCK and not lasted then
      return guesses.rate.new(SAFETY * proven, gain_for(cycle), min(length(cycle), MINUTE))
    end
    local rate, gain
    if lost_nothing(learning, cycle) and (guess.last_gain or 0) < 0.2 then
      rate, gain = SAFETY * refill(learning, cycle), gain_for(cycle) / 2
    elseif lasted then
      rate, gain = max(proven, 0.99 * lasted), max(guess.last_gain / 4, 0.005)
    else
      local cut = 0.03 + 0.3 * blocked(cycle) / length(cycle)
      rate, gain = max(proven, (1 - cut) * min(guess.rate, cycle.served / active(cycle))), cut / 4
    end
    local caution = gain < 0.04 and min(5 * blocked(cycle), MINUTE) or 0
    return guesses.rate.new(min(rate, guess.rate), gain, guess.span, caution, guess.rate)
  end

  local AFTER = { rate = after_rate, window = after_window, slots = after_slots }

  -- The next guess, or nil to go on unpaced.
  function infer(learning, cycle)
    local guess = learning.guess
    if not guess and not learning.last_cycle and was_burst(cycle) then
      learning.depth = cycle.served
    end
    if guess then
      return AFTER[guess.shape](learning, cycle, guess)
    end
    return cycle.served >= (learning.last_cycle and 1 or 4) and from_unpaced(learning, cycle) or nil
  end
end
