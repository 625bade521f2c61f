-- Whether the recent blocks came with the same number of requests in flight.

fits.slots = {}
do
  -- An even rate serves as well for fewer. Small crowds are often alike by chance, too, which
  -- matters where each wrong try costs a named wait.
  local FEWEST, FEWEST_WITH_WAITS = 3, 8
  local ANY_SLOTS, PER_QUICK_FAILURE, WITH_WAITS, ALIKE = 0.8, 0.8, 0.4, -2 -- added to the misfit

  local function crowd_misfit(state)
    local recent = state.blocks
    local crowd = recent[1].crowd
    local tolerance = 1.5 + 0.08 * crowd
    local total = recent[1].wait and WITH_WAITS or 0
    for age = 2, #recent do
      total = total + FADING ^ (age - 2) * misfit(recent[age].crowd - crowd, tolerance)
    end
    if #recent > 2 then -- a burst and an even flow meet a bucket with unlike crowds
      local was_even = recent[1].served > 3 * crowd
      total = total + 2 * misfit(state.first.crowd - crowd, tolerance) + (was_even and ALIKE or 0)
    end
    return total
  end

  function fits.slots.best(state)
    local block, before, first = state.blocks[1], state.blocks[2], state.first
    -- The ramp starts at 8, so fewer slots than that are met at once.
    local was_met_late = first.crowd < 7 and first.served > 2 * first.crowd + 4
    if was_met_late or not (blocks.is_brief(block) and blocks.is_brief(before)) then
      return nil
    end
    local old, cost = (state.guess or NONE).slots, crowd_misfit(state)
    if old then
      cost = block.served > 4 * old and -INCUMBENT or cost + 1
      state.slots_failures = (state.slots_failures or 0) + (block.served < 30 * old and 1 or 0)
    end
    -- Some of the crowd was on its way there or back, and held no slot.
    local slots = floor(0.92 * min(block.crowd, old or before.crowd) - 0.5)
    cost = cost + ANY_SLOTS + PER_QUICK_FAILURE * (state.slots_failures or 0)
    local fewest = block.wait and FEWEST_WITH_WAITS or FEWEST
    return slots >= fewest and { shape = 'slots', slots = slots, misfit = cost } or nil
  end

  function fits.slots.adopt(fit)
    return guesses.slots.new(fit.slots)
  end
end
