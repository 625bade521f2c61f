-- Reads a journal as a Curve, and folds its changes into its summary.

do
  local MOST_POINTS = 96

  local function unpack_pairs(packed, name)
    local flat, all = { cmsgpack.unpack(packed) }, {}
    for place = 2, #flat, 2 do
      all[place / 2] = { time = flat[place - 1], [name] = flat[place] }
    end
    return all
  end

  local function is_earlier(one, other)
    return one.time < other.time
  end

  local function running_totals(log)
    local points = unpack_pairs(log.summary, 'total')
    local summary, changed = Curve.new({ unpack(points) }), 0
    local changes = log.changes .. cmsgpack.pack(log.time, log.count)
    for _, change in ipairs(unpack_pairs(changes, 'count')) do
      points[#points + 1] = { time = change.time - 1 } -- so that each change is a step
      points[#points + 1] = change
    end
    table.sort(points, is_earlier)
    for place, point in ipairs(points) do
      changed = changed + (point.count or 0)
      local total = (point.total or summary:at(point.time)) + changed
      points[place] = { time = point.time, total = total }
    end
    return points
  end

  function journal.read(log)
    local points, corners = running_totals(log), {}
    for place = #points - 1, 1, -1 do -- a running total never falls
      points[place].total = min(points[place].total, points[place + 1].total)
    end
    for place, point in ipairs(points) do
      local before, after = points[place - 1], points[place + 1]
      if not (before and after) or after.total - before.total > 0.01 then
        corners[#corners + 1] = point
      end
    end
    return Curve.new(corners)
  end

  function journal.summarise(log)
    local curve, tolerance, parts = journal.read(log), 0.1, {}
    repeat
      curve, tolerance = curve:straightened(tolerance), 2 * tolerance
    until #curve <= MOST_POINTS
    for place, point in ipairs(curve) do
      parts[place] = cmsgpack.pack(point.time, point.total)
    end
    log.summary, log.changes, log.written, log.count = table.concat(parts), '', 0, 0
  end
end
