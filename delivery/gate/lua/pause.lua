-- A wait that the upstream named stops the whole lane.

local pause = {}
do
  function pause.begin(lane, note, wait)
    lane.paused_until = max(lane.paused_until or 0, now + min(wait, note.ceiling, DAY))
    store.keep_until(lane, lane.paused_until)
  end

  function pause.left(lane)
    return max((lane.paused_until or 0) - now, 0)
  end

  function pause.restrict(plan, lane)
    if pause.left(lane) > 0 then
      plan:hold(0, 'a wait that the upstream asked for', pause.left(lane))
    end
  end
end
