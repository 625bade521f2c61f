-- Whether the recent blocks fit a window that starts on the clock: at each whole multiple of its
-- span. That explains exactly what a window with a free start can only put down to chance.

fits.clock = {}
do
  local SKEW = 30 -- between the upstream's clock and ours
  local ON_THE_CLOCK, WRONG_END = 0.4, 4 -- what each adds to the misfit
  local WINDOWS_CHECKED = 3

  -- When the block's window began, as a time of sending; nothing if it reopened at another time.
  local function start_of(state, block, span)
    local on_the_way = state.refusal_took / 2
    local start = floor((block.first_refused + on_the_way) / span) * span - on_the_way
    local ends_at = start + span
    return ends_at > block.shut_until - SKEW and ends_at < block.open_by + SKEW and start or nil
  end

  local function held(sent, block, start)
    return block.total - sent:at(start + SKEW), block.total - sent:at(start - SKEW)
  end

  local function fullest_before(sent, block, start, span)
    local most = 0
    for ends_at = start, max(start - WINDOWS_CHECKED * span, block.began), -span do
      most = max(most, sent:at(ends_at - SKEW) - sent:at(ends_at - span + SKEW))
    end
    return most
  end

  function fits.clock.fit(state, sent, span)
    local recent, known = state.blocks, state.window or NONE
    local start = recent[2] and start_of(state, recent[1], span)
    if not start then
      return nil
    end
    local limit = clamp(known.limit or recent[2].served, held(sent, recent[1], start))
    local fullest = fullest_before(sent, recent[1], start, span)
    if limit < max(fullest / 8, 0.9) then
      return nil
    end
    local total = ON_THE_CLOCK + min(count_misfit(max(fullest - limit, 0), limit, 0.005), 1.4)
    for age = 2, #recent do
      local began = start_of(state, recent[age], span)
      local error = began and clamp(limit, held(sent, recent[age], began)) - limit
      total = total
        + (began and FADING ^ (age - 2) * count_misfit(error, limit, 0.015) or WRONG_END)
    end
    total = total - (known.on_clock and known.span == span and INCUMBENT or 0)
    return { span = span, limit = floor(limit + 0.5), misfit = total, on_clock = true }
  end
end
