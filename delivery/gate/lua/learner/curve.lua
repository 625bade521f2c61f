-- A running total of requests over time: points of {time, total}, joined by straight lines.

local Curve = {}
Curve.__index = Curve

function Curve.new(points)
  return setmetatable(points, Curve)
end

function Curve:at(time)
  local low, high = 1, #self
  while high - low > 1 do
    local middle = floor((low + high) / 2)
    if self[middle].time <= time then
      low = middle
    else
      high = middle
    end
  end
  local before, after = self[low], self[high]
  local share = clamp((time - before.time) / max(after.time - before.time, 1e-3), 0, 1)
  return before.total + share * (after.total - before.total)
end

-- When it passed `total`.
function Curve:time_of(total)
  for place = 2, #self do
    local before, after = self[place - 1], self[place]
    if after.total > total then
      local share = max(total - before.total, 0) / max(after.total - before.total, 1e-3)
      return before.time + share * (after.time - before.time)
    end
  end
  return self[#self].time
end

-- The rate of the last `count` requests before `time`.
function Curve:rate_before(time, count)
  return count / max(time - self:time_of(self:at(time) - count), 1)
end

function Curve:count()
  return self[#self].total - self[1].total
end

function Curve:length()
  return max(self[#self].time - self[1].time, 1)
end

function Curve:part(from, to)
  local points = { { time = from, total = self:at(from) } }
  for _, point in ipairs(self) do
    if point.time > from and point.time < to then
      points[#points + 1] = point
    end
  end
  points[#points + 1] = { time = to, total = self:at(to) }
  return Curve.new(points)
end

-- The most that a window of `span` held at any point of `stretch`.
function Curve:fullest(span, stretch)
  local most = 0
  for _, point in ipairs(stretch) do
    most = max(most, point.total - self:at(point.time - span))
  end
  return most
end

-- A bucket lacks `debt` at the start and refills at `rate`: what it lacks at the end, and the
-- most that it lacked on the way.
function Curve:debt(rate, debt)
  local most = 0
  for place = 2, #self do
    local before, after = self[place - 1], self[place]
    debt = max(debt + after.total - before.total - rate * (after.time - before.time), 0)
    most = max(most, debt)
  end
  return debt, most
end

-- Drops the points that a straight line passes closely enough, old ones more readily. Idle spells
-- stay flat, so that each burst keeps its exact count.
function Curve:straightened(tolerance)
  local kept, least_slope, most_slope, was_idle = { self[1] }, -huge, huge, false
  for place = 2, #self do
    local from, before, point = kept[#kept], self[place - 1], self[place]
    local age = max(now - point.time, 0)
    local is_idle = point.total - before.total < 0.01
      and point.time - before.time > tolerance * (2 * SECOND + age / 8)
    local slope = (point.total - from.total) / max(point.time - from.time, 1e-3)
    if before ~= from and (slope < least_slope or slope > most_slope or is_idle or was_idle) then
      from, least_slope, most_slope = before, -huge, huge
      kept[#kept + 1] = before
    end
    local length = max(point.time - from.time, 1e-3)
    local slack = 0.5 + tolerance * math.sqrt(age / SECOND + 1)
    least_slope = max(least_slope, (point.total - slack - from.total) / length)
    most_slope = min(most_slope, (point.total + slack - from.total) / length)
    was_idle = is_idle
  end
  kept[#kept + 1] = self[#self]
  return Curve.new(kept)
end
