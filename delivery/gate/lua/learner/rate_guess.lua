-- An even rate, in requests a millisecond, believed to lie between `low` and `high`. While it holds
-- traffic back it creeps from one to the other, and then races until the next block.

guesses.rate = {}
do
  local shape = guesses.rate
  local SLOWEST = 1 / (15 * MINUTE)
  local LEAST_DOUBT = 0.02
  local REFUSAL_WORTH = 2 -- a refusal is as bad as sending this many fewer
  local DEEP = 25 -- a shallower bucket saves too little during a block to be worth a burst
  local DOUBLES_IN = 350 -- in the race; it also takes a few requests
  local OUTGROWN = 16 -- times `high`: the limit is gone

  -- The creep's length in requests. It is longer the more a block costs and the less there is to
  -- gain, but a fit is trusted for only a few times the traffic that bore it out.
  local function creep_of(fit, doubt)
    local trusted_for = (fit.lost_time > 500 and 5 or 2) * fit.borne_out_by
    local block_cost = fit.lost_time * fit.low + REFUSAL_WORTH * max(fit.refusals, 4)
    return min(60 + 0.7 * block_cost / doubt, trusted_for, 15 * MINUTE * fit.low)
  end

  function shape.new(fit)
    local low = max(fit.low, SLOWEST)
    local doubt, burst = clamp(fit.high / low - 1, LEAST_DOUBT, 1), max(0.95 * fit.depth - 5, 1)
    return {
      shape = 'rate',
      rate = low,
      low = low,
      high = low * (1 + doubt),
      creep = creep_of(fit, doubt),
      crept = 0,
      care = clamp(fit.borne_out_by / 3, 2.5, 25), -- requests to each of the race's first doublings
      burst = burst,
      full_at = now + min(fit.depth < DEEP and huge or fit.debt, burst + 1) / low,
    }
  end

  -- With no ceiling known, the race starts at once.
  function shape.search(rate)
    rate = max(rate, SLOWEST)
    local guess =
      { shape = 'rate', rate = rate, low = 0, high = 2 * rate, full_at = now + 1 / rate }
    guess.creep, guess.crept, guess.care, guess.burst = 0, 0, 2.5, 1
    return guess
  end

  function shape.restrict(plan, guess)
    local interval = 1 / guess.rate
    plan:spread(guess, interval, guess.burst, GUESSED)
  end

  -- The race is slower where refusals are slow to come back, so that few are under way at its end.
  local function raced(guess, refusal_took)
    local excess = max(guess.rate - guess.low, LEAST_DOUBT * guess.rate)
    local doubles_in = DOUBLES_IN + clamp(guess.rate * refusal_took / 2, 1, 8) * refusal_took
    local requests = excess < guess.low / 4 and guess.care or min(guess.care, 5)
    return guess.low + excess * 2 ^ (1 / max(doubles_in * guess.rate, requests))
  end

  local function speed_up(guess, state)
    local before = guess.rate
    guess.crept = guess.crept + 1
    if guess.crept < guess.creep then
      guess.rate = guess.low + (guess.high - guess.low) * (guess.crept / guess.creep) ^ 2
    else
      guess.rate = raced(guess, state.refusal_took)
    end
    guess.full_at = now + (guess.full_at - now) * before / guess.rate
  end

  function shape.spend(guess, plan, offer, state)
    if plan.is_ending and guess.rate < 1.25 * guess.low then
      guess.rate = guess.low
    elseif now - (guess.held_at or 0) < 100 + 1 / guess.rate then
      for _ = 1, offer.count do
        speed_up(guess, state)
      end
    end
  end

  function shape.refund(guess, count)
    guess.full_at = guess.full_at - count / guess.rate
  end

  function shape.served(guess, _, state)
    if guess.lent and state.alarm.score == 0 then
      shape.refund(guess, -guess.lent)
      guess.lent = nil
    end
    return guess.rate < max(OUTGROWN * guess.high, 0.5) and guess or nil
  end

  -- Two more go at once. A real limit refuses those too, and a stray refusal is shown up.
  -- The first takes the refused one's place; the second is lent until the refusals die down.
  function shape.refused(guess)
    guess.lent = (guess.lent or 0) + 1
    shape.refund(guess, 2)
  end

  function shape.per_second(guess)
    return guess.rate * SECOND
  end
end
