-- When a lane's requests left, less those that were refused. Every lane writes one and few ever
-- read it, so it stays packed: a `summary` of running totals, and the `changes` since.

do
  local SLICE = 8 -- changes this close together are written as one
  local MOST_CHANGES = 96

  function journal.new()
    local summary = cmsgpack.pack(now - 1, 0)
    return { summary = summary, changes = '', written = 0, time = now, count = 0, total = 0 }
  end

  -- A negative `count` takes requests back.
  function journal.add(log, time, count)
    if math.abs(time - log.time) > SLICE then
      log.changes, log.written = log.changes .. cmsgpack.pack(log.time, log.count), log.written + 1
      log.time, log.count = time, 0
    end
    log.count, log.total = log.count + count, log.total + count
    if log.written >= MOST_CHANGES then
      load_learner()
      journal.summarise(log)
    end
  end
end
