-- Which bucket would have refused when the recent blocks did. It was empty at each of them, so the
-- stretches between give its rate, once the first burst has given its depth. The learner's `bucket`
-- has that `opening` and the last sure `rate`.

fits.rate = {}
do
  local ROUNDS, RATES_A_ROUND = 3, 14
  local NEARLY_AS_GOOD = 0.8
  local SAFETY = 0.99
  -- What each of these adds to the misfit. Two free numbers fit almost anything, hence the first.
  local ANY_BUCKET, RESIZED, PER_REQUEST_UNDER_FOUR, PER_E_FOLD_CHANGE = 1.1, 1, 0.5, 1.5

  -- From rest to its first refusal, a bucket gives its depth and what it regains meanwhile.
  -- The opening has the last so many requests of that run, each count with the time that it took.
  local function opening_of(sent, block)
    local ended, opening = min(block.last_refused, block.first_refused + 100), {}
    local run = sent:part(block.began - 1, ended)
    local count = run:count()
    while count >= 1 do
      opening[#opening + 1] = { count, count / run:rate_before(ended, count) }
      count = 0.7 * count
    end
    return opening
  end

  function fits.rate.open(state, sent, block)
    state.bucket = { opening = opening_of(sent, block) }
  end

  local function depth_of(known, rate)
    local depth = 1
    for _, run in ipairs(known.opening) do
      depth = max(depth, run[1] - rate * run[2])
    end
    return depth
  end

  local function fit_rate(known, stretches, rate)
    local depth = depth_of(known, rate)
    local change = known.rate and max(math.abs(math.log(rate / known.rate)) - 0.3, 0) or 0
    local fit = { rate = rate, bucket = known, agreed = 0 }
    fit.misfit = PER_REQUEST_UNDER_FOUR * max(4 - depth, 0) + PER_E_FOLD_CHANGE * change
    for age, stretch in ipairs(stretches) do
      local debt, most = stretch:debt(rate, depth)
      local error, tolerance = max(math.abs(debt - depth), most - depth), MISCOUNT + depth / 100
      -- A trace of the error survives the ceiling, and leads the search to a narrow fit.
      local cost = misfit(error, tolerance) + math.log(1 + error) / 50
      fit.misfit = fit.misfit + cost * (age == 1 and 1.5 or FADING ^ (age - 1))
      fit.agreed = fit.agreed == age - 1 and error < 3 * tolerance and age or fit.agreed
    end
    return fit
  end

  -- The best rate up to `fastest`, and the range of those that fit nearly as well.
  local function fit_rates(known, stretches, fastest)
    local latest, tried, best = stretches[1], {}, nil
    local low, high =
      min(0.9 * max(latest:count() - 2, 0.5) / latest:length(), fastest / 2), fastest
    for _ = 1, ROUNDS do
      local step = (high / low) ^ (1 / RATES_A_ROUND)
      for place = 0, RATES_A_ROUND do
        tried[#tried + 1] = fit_rate(known, stretches, low * step ^ place)
        best = better(best, tried[#tried])
      end
      low, high = best.rate / step ^ 1.5, min(best.rate * step ^ 1.5, fastest)
    end
    best.low, best.high = best.rate, best.rate
    for _, fit in ipairs(tried) do
      if fit.misfit < best.misfit + NEARLY_AS_GOOD then
        best.low, best.high = min(best.low, fit.rate), max(best.high, fit.rate)
      end
    end
    best.depth, best.stretches = depth_of(known, best.high), stretches
    return best
  end

  -- If the known depth fits badly, it may have changed. The latest stretch then gives it afresh.
  local function fit_depths(state, sent, stretches, fastest)
    local best = fit_rates(state.bucket, stretches, fastest)
    if best.misfit > RESIZED then
      local resized = { opening = opening_of(sent, state.blocks[1]), rate = state.bucket.rate }
      local fit = fit_rates(resized, stretches, fastest)
      fit.misfit = fit.misfit + RESIZED
      best = better(best, fit)
    end
    return best
  end

  -- A bucket soon has room again, so a longer wait fits only as a flat penalty.
  local function reopens_in_time(state, fit)
    local block = state.blocks[1]
    local shut_for = block.shut_until - block.first_refused - 100
    return has_flat_penalty(state) or fit.low * shut_for <= 2 + block.overshoot
  end

  function fits.rate.best(state, sent)
    local recent, old, stretches = state.blocks, state.guess or NONE, {}
    for age = 2, #recent do
      stretches[age - 1] = sent:part(recent[age].last_refused, recent[age - 1].last_refused)
    end
    local fastest = max(old.rate or 0, sent:rate_before(recent[1].first_refused, 8))
    local fit = fit_depths(state, sent, stretches, fastest)
    fit.shape, fit.misfit =
      'rate', fit.misfit + ANY_BUCKET - ((old.low or 0) > 0 and INCUMBENT or 0)
    return reopens_in_time(state, fit) and fit or nil
  end

  -- A rate is not believed above what was kept up before the block. One that has outdone the last
  -- guess may be higher still.
  local function bracket(fit, state, sent)
    local block, old = state.blocks[1], state.guess or NONE
    local kept_up = sent:rate_before(block.first_refused, 20)
    local low, high = block.served > 20 and min(fit.low, kept_up) or fit.low, fit.high
    if (old.low or 0) > 0 and fit.rate > old.high then
      high = max(high, min(kept_up, 1.5 * low))
    end
    return low, high
  end

  local function borne_out_by(fit)
    local count, length = 0, 0
    for age = 1, fit.agreed do
      count, length = count + fit.stretches[age]:count(), length + fit.stretches[age]:length()
    end
    return min(count, length * fit.low)
  end

  function fits.rate.adopt(fit, state, sent)
    local block, low, high = state.blocks[1], bracket(fit, state, sent)
    state.bucket = fit.bucket
    if fit.agreed >= 2 and high < 1.1 * low then
      state.bucket = { opening = { { fit.depth, 0 } }, rate = fit.rate }
    end
    if state.window then
      state.window.trust = 0
    end
    fit.debt = sent:part(block.last_refused, now):debt(fit.low, fit.depth)
    fit.lost_time = max(now - block.first_refused - fit.depth / fit.low, 0)
    fit.low, fit.high = SAFETY * max(low, slowest_likely(state.blocks)), high
    fit.borne_out_by, fit.refusals = borne_out_by(fit), state.alarm.run + block.overshoot
    return guesses.rate.new(fit)
  end
end
