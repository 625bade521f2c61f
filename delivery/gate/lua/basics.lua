-- The arguments, the clock, and what every part uses.

local min, max, floor, ceil, huge = math.min, math.max, math.floor, math.ceil, math.huge
local SECOND, MINUTE, HOUR, DAY = 1000, 60000, 3600000, 86400000
local NONE = {}

local command, process = ARGV[1], ARGV[3]
math.randomseed(tonumber(ARGV[4]))

local now = tonumber(ARGV[5])
if not now then
  local time = redis.call('TIME')
  now = time[1] * 1000 + time[2] / 1000
end

local function clamp(value, low, high)
  return max(low, min(value, high))
end

-- Events raised by the lane in hand.
local events

local function announce(name, details)
  events = events or {}
  events[#events + 1] = { name = name, details = details }
end

-- Whether an announced wait may have been rounded up to whole seconds.
local function is_whole_seconds(duration)
  return duration % SECOND == 0
end

-- The part of a budget that jobs leave alone, on a lane that has seen a call lately.
local function kept_for_calls(lane, ask, limit)
  local has_calls = now - (lane.called_at or -huge) < HOUR
  return has_calls and not ask.for_calls and limit >= 3 and ceil(limit / 10) or 0
end
