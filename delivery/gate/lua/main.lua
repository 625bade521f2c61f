-- Runs the command on each lane's note.

local commands = { describe = describe }

function commands.exchange(note)
  events = nil
  local lane = store.lane(note)
  local load = holders.update(lane, note)
  for _, reply in ipairs(note.replies or NONE) do
    take_reply(lane, note, reply)
  end
  if note.unused then
    limits.refund(lane, note, note.unused)
  end
  local offers = note.asks and {}
  for place, ask in ipairs(note.asks or NONE) do
    offers[place] = admit(lane, load, note, ask)
  end
  holders.tidy(lane, load)
  store.save_lane(note, lane)
  return { failures = lane.failures, paused = pause.left(lane) > 0 or nil, offers = offers, events = events }
end

function commands.forget(note)
  local lane = store.lane(note)
  lane.paused_until, lane.failures = nil, 0
  store.save_lane(note, lane)
  return true
end

function commands.probe(note)
  return true
end

local results = {}
for place, note in ipairs(cmsgpack.unpack(ARGV[2])) do
  results[place] = commands[command](note)
end
if command ~= 'exchange' then
  return cmsgpack.pack(results)
end
store.save_routes()
return cmsgpack.pack({ now = now, lanes = results })
