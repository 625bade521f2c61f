-- The send times that jobs have booked and not yet reached. A call that would have to wait longer
-- swaps times with the first of them, which hears of it when it checks in before sending.

local bookings = {}
do
  local MOST = 32
  local TOO_LATE_TO_SWAP = 1

  local function ahead(lane)
    local all = lane.bookings or {}
    while all[1] and all[1].time <= now + TOO_LATE_TO_SWAP do
      table.remove(all, 1)
    end
    return all
  end

  function bookings.add(lane, serial, time)
    local all = ahead(lane)
    if time > now + TOO_LATE_TO_SWAP and #all < MOST then
      all[#all + 1] = { serial = serial, time = time }
    end
    lane.bookings = all
  end

  function bookings.count(lane)
    return #ahead(lane)
  end

  function bookings.earliest(lane)
    local first = ahead(lane)[1]
    return first and first.time or huge
  end

  -- The first job moves to `time`.
  function bookings.put_off(lane, time)
    local moved = table.remove(lane.bookings, 1)
    bookings.add(lane, moved.serial, time)
    lane.put_off = lane.put_off or {}
    table.insert(lane.put_off, { moved.serial, time })
  end

  -- Each moved ticket's serial and new time, the latest move last. It is told until it is stale.
  function bookings.moves(lane)
    local moves = lane.put_off
    while moves and moves[1] and moves[1][2] < now - 10 * SECOND do
      table.remove(moves, 1)
    end
    lane.put_off = moves and moves[1] and moves or nil
    return lane.put_off
  end
end
