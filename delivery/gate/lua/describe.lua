local function describe(note)
  local lane = store.lane(note)
  local load = holders.update(lane, note)
  return {
    budgets = {}, paused_for_s = pause.left(lane) / SECOND, breaker_open = false, failures = lane.failures,
    in_flight = load.flying, waiting_because = admit(lane, load, note, { count = 1, size = 0 }).reason or '',
  }
end
