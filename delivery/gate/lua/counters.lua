-- An announced window may be a sliding counter, which carries the last window's count into this
-- one and gives it back evenly until the reset. It shows itself by being well spent just after a
-- reset, and is then mirrored as a bucket until the next one, or until a refusal disproves it.
-- One that has refused at its very reset `opens_late`: a probe waits for one to have come back.

function counters.read(budget, lane, reading)
  local last, reset = budget.reading, reading.reset
  if last and last.reset and reset and reading.serial > last.serial then
    local idle = reading.sent_at - last.sent_at
    local is_new = reset > last.reset
      or idle + reset > last.reset + min(SECOND + budget.span / 4, budget.span)
      or (reading.reset_at or 0) > (last.reset_at or huge)
    if is_new and (budget.carries_since or idle > LEAST_IDLE) then
      local carried = budget.limit - reading.remaining - (reading.serial - last.serial)
      local is_soon = budget.opens_late or reset > JUST_AFTER * budget.span
      local carries = is_soon and carried > LEAST_CARRIED * budget.limit
      budget.carries_since = carries and lane.sent or nil
      budget.given_back = carried / max(reset, 1)
      budget.opens_late = budget.opens_late or carries and reading.was_refused
    elseif reading.was_refused and reading.serial > (budget.carries_since or huge) then
      budget.carries_since = nil
    end
  end
  if budget.carries_since then
    -- A short window's reset is too coarse to give the refill. An even pace is then safe enough.
    local may_be_even = budget.span <= SHORT_WINDOW and (reading.remaining or 0) >= 1
    reading.refill = max(budget.given_back or 0, may_be_even and budget.limit / budget.span or 0)
    buckets.read(budget, lane, reading)
    budget.cushion = CUSHION
  end
end
