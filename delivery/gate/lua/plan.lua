-- The answer to one ask. Each rule narrows the plan, by capping how many may go or by spacing
-- them out; then the plan books the send times.

local Plan = {}
Plan.__index = Plan

function Plan.new(lane, load, note, ask)
  local plan = { lane = lane, load = load, note = note, ask = ask, room = ask.count, paces = {} }
  plan.horizon, plan.poll = 100, timing.poll(lane)
  return setmetatable(plan, Plan)
end

-- At most `room` may go. It is worth asking for more after `wait`; an endless wait means
-- "when one of this process's own requests ends".
function Plan:cap(room, reason, wait)
  room = max(floor(room + 1e-9), 0)
  if room < self.room then
    self.room, self.reason, self.wait = room, reason, wait
  elseif room == self.room and self.reason and not self.known_wait and wait > self.wait then
    self.reason, self.wait = reason, wait
  end
end

-- Nothing may go until `wait` has passed, because the upstream said so.
function Plan:shut(reason, wait, known_wait)
  if not self.known_wait or wait > self.wait then
    self.room, self.reason, self.wait, self.known_wait = 0, reason, wait, known_wait or wait
  end
end

-- From `time` on, one request may go to find out. Another follows once it has ended, or once
-- it has been out for longer than `patience`.
function Plan:probe(time, reason, patience)
  if now < time then
    return self:cap(0, reason, time - now)
  end
  local last = self.lane.last_sent_at or 0
  patience = patience or SECOND + 2 * (self.lane.round_trip or 0)
  local is_out = self.load.flying > 0 and last >= time and now < last + patience
  self:cap(is_out and 0 or 1, reason, self.poll)
end

-- Each send moves `pace.bucket.full_at` on by `pace.interval`, and must wait until that time is
-- no more than `pace.credit` ahead.
function Plan:pace(pace)
  self.paces[#self.paces + 1] = pace
end

-- Spaces sends evenly, after a first `burst`. That is ramp enough, so the ramp makes room for them.
function Plan:spread(bucket, interval, burst, reason)
  self:pace({ bucket = bucket, interval = interval, credit = burst * interval, reason = reason })
  self.even_crowd = 1.5 * ((self.lane.round_trip or SECOND) + self.horizon) / interval
end

function Plan:next_send()
  local time, slowest = now, nil
  for _, pace in ipairs(self.paces) do
    local free_at = pace.bucket.full_at - pace.credit
    if free_at > time then
      time, slowest = free_at, pace
    end
  end
  return time, slowest
end

function Plan:spend(time)
  for _, pace in ipairs(self.paces) do
    pace.bucket.full_at = max(pace.bucket.full_at, time) + pace.interval
    pace.bucket.last_at = time
  end
end

function Plan:stop_at_horizon(offer, pace, wait)
  offer.reason, offer.ask_again = pace.reason, min(wait - 0.75 * self.horizon, pace.recheck or huge)
  if pace.is_certain then
    offer.known_wait, offer.spacing, offer.imposed = wait, pace.interval, pace.is_imposed
  end
end

function Plan:book_paced(offer)
  offer.delays = {}
  for place = 1, self.room do
    local time, slowest = self:next_send()
    if slowest then
      slowest.bucket.held_at = now
      offer.reason = offer.reason or slowest.reason
    end
    local swapped = self.ask.for_calls and bookings.earliest(self.lane) or huge
    if swapped < time then
      bookings.put_off(self.lane, time)
    elseif time > now + self.horizon then
      offer.count = place - 1
      return self:stop_at_horizon(offer, slowest, time - now)
    elseif not self.ask.for_calls then
      bookings.add(self.lane, self.lane.sent + place, time)
    end
    self:spend(time)
    offer.delays[place] = min(swapped, time) - now
  end
end

-- The first leaves at once, so that a lone request gains no delay.
function Plan:book_scattered(offer)
  offer.delays = { 0 }
  for place = 2, self.room do
    offer.delays[place] = (place - 1 - math.random()) / self.room * self.scatter
  end
end

function Plan:book()
  local offer = { count = self.room, reason = self.reason, grace = self.grace, ask_again = 0 }
  if self.reason then
    offer.ask_again = self.wait < huge and max(self.wait, 1) or nil
    offer.known_wait, offer.imposed = self.known_wait, self.known_wait and true
  end
  if self.room > 0 and #self.paces > 0 then
    self:book_paced(offer)
  elseif self.room > 1 and self.scatter then
    self:book_scattered(offer)
  end
  return offer
end
