local Plan = {}
Plan.__index = Plan
function Plan:cap(room, reason, wait)
  room = max(floor(room), 0)
  if room < self.room or (room == self.room and self.reason and wait > self.wait) then
    self.room, self.reason, self.wait = room, reason, wait
  end
end
function Plan:hold(room, reason, wait)
  self.room, self.reason, self.wait, self.known = 0, reason, wait, wait
end
function Plan:pace(bucket, interval, credit, reason)
  self.paces[#self.paces + 1] = { bucket = bucket, interval = interval, credit = credit, reason = reason }
end

local function admit(lane, load, note, ask)
  if ask.count == 0 then return { count = 0, ask_again = 0 } end
  local plan = setmetatable({ room = ask.count, poll = 20, paces = {} }, Plan)
  holders.restrict(plan, lane, load, note, ask)
  limits.restrict(plan, lane, note)
  if not ask.for_calls and holders.calls_wait(lane) then plan:cap(0, 'relay calls, which go first', 20) end
  pause.restrict(plan, lane)
  local offer = { count = plan.room, serial = lane.sent, bytes = lane.bytes, grace = plan.grace, reason = plan.reason,
    known_wait = plan.known, imposed = plan.known and true }
  offer.ask_again = not plan.reason and 0 or plan.wait < huge and plan.wait or nil
  if #plan.paces > 0 then
    offer.delays = {}
    for i = 1, plan.room do
      local at, slowest = now, nil
      for _, p in ipairs(plan.paces) do
        if p.bucket.full_at - p.credit > at then at, slowest = p.bucket.full_at - p.credit, p end
      end
      if at > now + 100 then
        offer.count, offer.reason, offer.ask_again = i - 1, slowest.reason, at - now - 66
        offer.known_wait, offer.spacing = at - now, slowest.interval
        break
      end
      for _, p in ipairs(plan.paces) do
        p.bucket.full_at, p.bucket.last_at = max(p.bucket.full_at, at) + p.interval, at
      end
      offer.delays[i] = at - now
    end
  end
  lane.sent, lane.bytes = lane.sent + offer.count, lane.bytes + offer.count * ask.size
  holders.take(load, note, ask, offer.count)
  holders.record_wait(load, ask, offer)
  return offer
end
