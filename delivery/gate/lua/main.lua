-- Runs the command on each lane's note. wire.py describes the notes and the answers.

local commands = {}

local function open(note)
  local lane = store.lane(note)
  slow_start.age(lane)
  local load = holders.update(lane, note)
  return lane, load, { lane = lane, load = load, note = note }
end

local function close(link)
  slow_start.note_use(link.lane, link.load)
  holders.tidy(link.lane, link.load)
  store.save_lane(link.note, link.lane)
end

local function answer_ask(own, ask)
  local links = chains.of(ask, own)
  if not links then
    return { count = 0, ask_again = 1, is_stale = true }
  end
  local offer = admission.answer(links, ask)
  for _, link in ipairs(links) do
    if link ~= own then
      close(link)
    end
  end
  return offer
end

local function hear(lane, load, note, report)
  chains.hear(lane, report)
  -- An emptied Redis has forgotten the requests that are now being answered.
  lane.sent, lane.bytes = max(lane.sent, report.serial), max(lane.bytes, report.bytes_through)
  lane.last_sent_at = lane.last_sent_at or report.sent_at
  breaker.interpret(lane, report)
  timing.hear(lane, report)
  slow_start.hear(lane, report)
  pause.hear(lane, report, note)
  breaker.hear(lane, report, note)
  learner.hear(lane, report, load, not note.fault and budgets.hear(lane, report, load, note))
end

function commands.exchange(note)
  local lane, load, link = open(note)
  reviews.adopt(lane, note.ruling)
  if note.unused then
    limits.refund(lane, note, note.unused)
    budgets.refund(lane, note.unused)
    learner.refund(lane, note.unused)
  end
  load.unsettled = load.flying + #(note.reports or NONE)
  for _, report in ipairs(note.reports or NONE) do
    hear(lane, load, note, report)
  end
  local offers = note.asks and {}
  for place, ask in ipairs(note.asks or NONE) do
    offers[place] = answer_ask(link, ask)
  end
  local answer = {
    failures = lane.failures,
    breaker_open = lane.breaker and true,
    served_at = lane.served_at,
    unserved_since = lane.unserved_since,
    offers = offers,
    put_off = bookings.moves(lane),
    referral = lane[LEARNER] and reviews.refer(lane, lane[LEARNER]),
    events = note.events,
  }
  close(link)
  chains.offer(link)
  return answer
end

-- Nothing is saved, so the trial ask changes nothing.
function commands.describe(note)
  local lane, load, link = open(note)
  local state = { lane = store.lane(note), in_flight = load.flying }
  local ask = { count = 1, size = lane.bytes / max(lane.sent, 1) }
  ask.paced_from = note.asks and note.asks[1].paced_from
  local probe_at = pause.probe_at(link, since(lane.called_at) < HOUR and lane.call_ceiling)
  local offer = admission.answer({ link }, ask)
  state.reason = offer.reason or lane.breaker and breaker.REASON
  state.probe_at = (offer.is_long or offer.is_probe and lane.pause) and probe_at or nil
  return state
end

function commands.forget(note)
  local lane = store.lane(note)
  if lane.listed_at then
    store.drop_learned(lane)
    lane.pause, lane.breaker, lane.failures, lane.failing_since = nil, nil, 0, nil
    store.save_lane(note, lane)
  end
  return {}
end

function commands.probe(note)
  local lane = store.lane(note)
  if lane.breaker then
    lane.breaker.probe_at = now
    store.save_lane(note, lane)
  end
  return {}
end

-- A fault fails no other lane, and costs this one as little as it can: the second try goes
-- without what was learned, and the third without the reports too. A failed try saves nothing.
local function run(note)
  for try = 1, 3 do
    local worked, result = pcall(commands[command], note)
    if worked then
      result.fault = note.fault
      return result
    end
    note.fault = type(result) == 'table' and result.err or tostring(result)
    note.events, note.unused, note.reports = nil, nil, try == 1 and note.reports or nil
  end
  return { fault = note.fault }
end

local results, posts, notes, hosts = {}, {}, cmsgpack.unpack(ARGV[2])
for place, note in ipairs(hosts) do
  posts[place] = chains.exchange(note)
end
for place, note in ipairs(notes) do
  results[place] = run(note)
end
store.save_shared()
local records = next(chains.news) and chains.news
return cmsgpack.pack({ now = now, lanes = results, posts = posts, records = records })
