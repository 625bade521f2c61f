-- When an announced window really ends, given that its reset may have been rounded up.
--
-- A window that starts at its first request and names its end in whole epoch seconds looks a second
-- longer than it is, to a client that always waits for that end. So where each reset lies as far
-- ahead as the next one is away, one request goes in that last second to find out.

-- The earliest and the latest that the reset can be. The upstream worked it out at some moment
-- between the send and now.
function resets.bounds(budget, reading)
  if not reading.reset then -- a spent budget is probed with exponential backoff
    budget.guess = reading.remaining < 1 and min(2 * (budget.guess or 500), 15 * MINUTE) or nil
    return 0, now + min(budget.guess or SECOND, budget.span or huge)
  end
  local earliest = reading.sent_at + reading.reset - rounding_of(reading.reset)
  local latest, instant = now + reading.reset, (reading.reset_at or huge) + skew
  if not budget.clock_differs and instant > earliest - SECOND and instant < latest then
    earliest, latest = instant, min(instant + 10, latest)
  end
  return earliest - (budget.true_span and SECOND or 0), latest
end

-- Two readings of one reset narrow it down. A sliding window's may have moved on instead.
function resets.narrowed(budget, earliest, latest)
  return budget.reset_at >= earliest and min(budget.reset_at, latest) or latest
end

-- `least_ahead` is the nearest reset seen in a fresh window. If resets are no further apart than
-- that, windows start with our own request, and may really be a second shorter.
local function suspect_rounding(budget, reading, last)
  if reading.remaining >= budget.limit - 1 then
    budget.least_ahead = min(budget.least_ahead or huge, reading.reset)
  end
  local ahead, moved = budget.least_ahead or 0, reading.reset_at - (last.reset_at or huge)
  if moved > 0 and moved <= ahead and ahead > SECOND and ahead <= LONGEST_TRIED then
    budget.true_span = ahead - SECOND
  end
end

function resets.read(budget, reading)
  local last = budget.reading or NONE
  local is_epoch = reading.reset and reading.reset_at and reading.reset_at % SECOND == 0
  if budget.was_tried or not (is_epoch and reading.remaining) or reading.window then
    return
  end
  budget.fresh_at = reading.remaining >= budget.limit - 1 and reading.sent_at or budget.fresh_at
  if not budget.true_span then
    suspect_rounding(budget, reading, last)
  elseif reading.was_refused and reading.sent_at < (budget.fresh_at or 0) + budget.true_span then
    return -- another lane's probe, and too early to be the try
  elseif reading.was_refused then
    budget.true_span, budget.was_tried = nil, true
  elseif last.reset_at and reading.reset_at > last.reset_at then
    budget.was_tried = reading.sent_at - skew < last.reset_at - 100
  end
end
