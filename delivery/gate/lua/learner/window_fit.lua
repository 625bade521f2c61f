-- Which window would have refused when the recent blocks did. Once one is adopted, the learner's
-- `window` has its `span` and `limit`, the `trust` it has earned, and the `rest` between tests.

fits.window = {}
do
  local JITTER = 20
  local MOST_REST = 8 -- windows
  local STRADDLES = 2.2 -- a burst across a fixed window's start gets up to about twice the limit
  -- What each of these adds to the misfit.
  local STRADDLED, BEGAN_LATE, ODD_SPAN, COLLAPSED = 1.4, 0.7, 1, 3
  local OUTLASTED, FLAT_PENALTY = 2, 2
  local REOPENED_AT_ONCE, CUT_SHORT, TRUSTED = 2, 2.5, -2.2

  -- The window began a span before it reopened, so it held between `least` and `most`.
  local function held(sent, block, span)
    local function since(time)
      return block.total - sent:at(time - span)
    end
    return { most = since(block.shut_until - JITTER), least = since(block.open_by) }
  end

  -- A sliding window holds the most, and so does a fixed one that began with the burst.
  local function held_misfit(range, limit, may_be_fixed)
    local plain = count_misfit(range.most - limit, limit, 0.015)
    if not may_be_fixed then
      return plain
    end
    plain = min(plain, BEGAN_LATE + count_misfit(range.least - limit, limit, 0.015))
    local may_straddle = range.least <= limit
      and limit < range.most
      and range.most <= STRADDLES * limit
    local straddles = may_straddle and STRADDLED < plain
    return straddles and STRADDLED or plain, straddles
  end

  -- A fixed window reopens only once a span.
  local function could_be_fixed(recent, span)
    for age = 2, #recent do
      if recent[age - 1].open_by - recent[age].shut_until < span - 50 then
        return false
      end
    end
    return true
  end

  -- A window that served nothing after the stretch's first span cannot have stayed shut past it.
  local function outlasted(sent, recent, span)
    local total = 0
    for _, block in ipairs(recent) do
      local ends_by = sent:time_of(sent:at(block.began - 1) + 0.5) + span + JITTER
      local is_outlasted = block.shut_until > ends_by and sent:at(ends_by) > block.total - MISCOUNT
      total = total
        + (is_outlasted and span > SECOND and block ~= recent[#recent] and OUTLASTED or 0)
    end
    return total
  end

  -- The limits worth trying. A count that has risen is believed, until one has proved a straddle.
  local function limits_of(ranges, is_wary)
    local latest = ranges[1]
    local limits =
      { latest.most, is_wary and latest.least > latest.most / STRADDLES and latest.least or nil }
    for age = 2, is_wary and #ranges or 0 do
      if select(2, held_misfit(latest, ranges[age].most, true)) then
        limits[#limits + 1] = ranges[age].most
      end
    end
    return limits
  end

  local function fit_span(state, sent, stretch, span)
    local recent, ranges, best = state.blocks, {}, nil
    for age, block in ipairs(recent) do
      ranges[age] = held(sent, block, span)
    end
    -- The first block came from other traffic than paced ones do, so it tells shapes apart best.
    ranges[#recent + 1] = state.first.began < recent[#recent].began
        and held(sent, state.first, span)
      or nil
    local most, may_be_fixed = ranges[1].most, could_be_fixed(recent, span)
    local fullest = (may_be_fixed and stretch or sent):fullest(span - JITTER, stretch)
    if most < max(fullest / 8, 0.9) then
      return nil
    end
    local overfull = count_misfit(max(fullest - most, 0), most, 0.005)
    if may_be_fixed and recent[2] and fullest <= STRADDLES * most then
      overfull = min(overfull, STRADDLED)
    end
    local is_wary = may_be_fixed and (state.window or NONE).has_straddled
    for _, limit in ipairs(limits_of(ranges, is_wary)) do
      local fit = { span = span, limit = max(floor(limit + 0.5), 1), misfit = overfull }
      for age, range in ipairs(ranges) do
        local cost, straddles = held_misfit(range, limit, may_be_fixed)
        fit.misfit = fit.misfit + cost * (age > #recent and 0.7 or FADING ^ max(age - 2, 0))
        fit.has_straddled = fit.has_straddled or straddles
      end
      best = better(best, fit)
    end
    return best
  end

  -- Each span worth trying, with how unlikely it is. One runs from the stretch's start to its end.
  local function spans_of(state, sent)
    local block, known = state.blocks[1], state.window
    local whole = max(floor((block.open_by - block.began) / SECOND), 1) * SECOND
    local longest = max(block.open_by - state.blocks[#state.blocks].began + 50, whole)
    local spans = { [whole] = ODD_SPAN, [known and known.span or whole] = ODD_SPAN }
    for _, seconds in ipairs(blocks.usual_seconds()) do
      if seconds * SECOND <= longest or spans[seconds * SECOND] then
        spans[seconds * SECOND] = 0
      end
    end
    if known and not has_flat_penalty(state) then
      spans[known.span] = spans[known.span] + TRUSTED * min(known.trust, 1.5)
    elseif
      not state.blocks[2]
      and held(sent, block, whole).most > held(sent, block, whole - SECOND).most + 1
    then
      spans[whole] = spans[whole] - 0.5
    end
    return spans
  end

  -- A block that ends at once, cuts a burst very short or is a penalty is more likely a bucket's.
  local function bucket_signs(state)
    local block = state.blocks[1]
    local has_served_more = block.total > state.first.total + 40
    local was_cut_short = blocks.is_brief(block) and block.served > 0 and block.served < 12
    return (block.open_by - block.first_refused < 400 and REOPENED_AT_ONCE or 0)
      + (has_served_more and was_cut_short and CUT_SHORT or 0)
      + (has_flat_penalty(state) and FLAT_PENALTY or 0)
  end

  function fits.window.best(state, sent)
    local block, best = state.blocks[1], nil
    local stretch = sent:part(block.began - 1, block.last_refused)
    for span, odds in pairs(spans_of(state, sent)) do
      local fit = better(fit_span(state, sent, stretch, span), fits.clock.fit(state, sent, span))
      if fit then
        fit.shape, fit.rate = 'window', fit.limit / span
        local collapsed = fit.rate < slowest_likely(state.blocks) and COLLAPSED or 0
        local signs = bucket_signs(state) + outlasted(sent, state.blocks, span)
        fit.misfit = fit.misfit + odds + collapsed + signs + 0.5 * math.log(span / SECOND)
        best = better(best, fit)
      end
    end
    return best
  end

  -- The same window again is trusted more, and tested less.
  function fits.window.adopt(fit, state, sent)
    local block, known, test_after = state.blocks[1], state.window or {}, now
    if fit.span ~= known.span then
      known.span, known.trust, known.rest = fit.span, 0, 1
    elseif fit.limit > 0.7 * known.limit and fit.limit < 1.1 * known.limit then
      known.trust = min(known.trust + (blocks.is_brief(block) and 0 or 1), 3)
      known.rest = min(known.rest * (known.was_outgrown and 2 or 1), MOST_REST)
      test_after = now + known.rest * fit.span
    end
    known.limit, known.has_straddled = fit.limit, known.has_straddled or fit.has_straddled
    state.window, known.on_clock = known, fit.on_clock
    return guesses.window.new(fit, sent, block, test_after)
  end
end
