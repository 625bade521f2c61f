-- How long the upstream takes to answer, and how much that varies.

local timing = {}
do
  function timing.hear(lane, reply)
    local taken = clamp(now - reply.sent_at, 0, MINUTE)
    local usual = lane.round_trip or taken
    lane.round_trip = usual + (taken - usual) / 8
    lane.answered_at = now
    lane.unevenness = 0.9 * (lane.unevenness or 10) + 0.1 * math.abs(taken - usual)
  end

  -- From 0 for an upstream that answers at once, to 1 for one that is slow.
  function timing.slowness(lane)
    return min((lane.round_trip or huge) / 200, 1)
  end

  function timing.is_silent(lane)
    return now - (lane.answered_at or -huge) > 400
  end

  -- How soon to ask again when another process's reply may change the answer.
  function timing.poll(lane)
    return clamp((lane.round_trip or 100) / 4, 10, 250)
  end

  -- A reply that is far slower than usual may have been held up on its way there.
  function timing.arrival(lane, reply, span)
    local usual = (lane.round_trip or 0) + 2 * (lane.unevenness or 0)
    return clamp(now - usual, reply.sent_at, reply.sent_at + min(span / 10, 500))
  end

  -- A long wait goes through the broker, which may be late: its end is better slept in the worker.
  function timing.ahead_of(wait)
    return wait > 1.5 * SECOND and wait - 500 or wait
  end

  -- Two requests sent a window apart may arrive closer together than that, by about this much.
  function timing.margin(lane, span)
    return min(8 + 2.5 * (lane.unevenness or 10), max(span / 60, 40), 500)
  end
end
