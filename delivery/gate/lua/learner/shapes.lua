-- An unannounced limit is guessed to have one of three shapes: an even rate, so many requests a
-- window, or so many at once. Each shape has a fit and a guess.
--
-- Its fit says how well it explains the recent blocks, as a `misfit`: 0 if such a limiter would
-- have refused just when they did. Misfits are like negative logarithms of odds, so they add up,
-- and whatever is unlikely beforehand adds its own. The numbers were chosen in the simulator.
--
-- Its guess paces traffic, and now and then tries for more.

local fits = {}
guesses = {}
local GUESSED = 'a limit learned from refusals'
local FADING = 0.6 -- each older block counts this much of the one after it
local INCUMBENT = 1.5 -- the shape in use gives way only to a clearly better one
local MISCOUNT = 1.25 -- requests: they arrive a little sooner or later than they leave

-- Past the ceiling the limit has changed, and by how much says nothing.
local function misfit(error, tolerance)
  return min(math.log(1 + (error / tolerance) ^ 2), 4)
end

-- Another client's share makes a window's counts vary far more than `share` of its limit.
local function count_misfit(error, limit, share)
  local alone = misfit(error, MISCOUNT + share * limit)
  return min(alone, 0.8 + misfit(error, MISCOUNT + 0.07 * limit))
end

local function better(one, other)
  return one and (not other or one.misfit <= other.misfit) and one or other
end

-- Limits seldom collapse, so what the recent stretches got through is a check on every fit.
local function slowest_likely(recent)
  local latest, oldest = recent[1], recent[#recent]
  return 0.3 * (latest.total - oldest.total) / max(latest.open_by - oldest.last_refused, 1)
end

-- A wait that is always the same, from an upstream that has failed the test of a window, says
-- nothing of the limit. Against a window that had earned trust it takes more than two such waits.
local function has_flat_penalty(state)
  local recent, known = state.blocks, state.window or NONE
  for _, block in ipairs(recent) do
    if blocks.is_brief(block) or not block.wait or block.wait ~= recent[1].wait then
      return false
    end
  end
  return known.was_outgrown and (known.trust == 0 or #recent > 2)
end
