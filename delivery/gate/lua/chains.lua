-- A request may draw on more than its lane: on its endpoint's quota, or on one that lanes share.
-- Each is kept as a lane is, and an ask names the chain of them: see chains.py. Chains follow from
-- the host's record, which Python works out. Here it is only text that begins with its version.

local versions, opened = {}, {}

local function version_of(host)
  versions[host] = versions[host]
    or redis.call('GETRANGE', 'gate:host:' .. host, 0, RECORD_VERSION_LENGTH - 1)
  return versions[host]
end

-- Those records that some process turned out not to know.
chains.news = {}

local function is_current(host, version)
  if version_of(host) ~= (version or '') then
    chains.news[host] = chains.news[host] or redis.call('GET', 'gate:host:' .. host) or ''
  end
  return version_of(host) == (version or '')
end

-- Of two changes to one version, the first wins. Returns what others have posted since the cursor.
function chains.exchange(note)
  local feed, texts, cursor = 'gate:seen:' .. note.host, {}, note.cursor
  if note.proposal and is_current(note.host, note.proposal.replaces) then
    redis.call('SET', 'gate:host:' .. note.host, note.proposal.text, 'PX', RECORD_LIFE)
    versions[note.host] = nil
  end
  for place, post in ipairs(redis.call('XRANGE', feed, '(' .. cursor, '+')) do
    cursor, texts[place] = post[1], post[2][2]
  end
  if note.post then
    cursor = redis.call('XADD', feed, 'MAXLEN', MOST_POSTS, '*', '', note.post)
    redis.call('PEXPIRE', feed, FEED_LIFE)
  end
  return { cursor = cursor, texts = texts }
end

-- For the asks of later notes.
function chains.offer(link)
  opened[link.note.lane] = link
end

-- Nothing if the ask must be made again.
function chains.of(ask, own)
  if ask.host and not is_current(ask.host, ask.version) then
    return nil
  end
  local links = {}
  for place, id in ipairs(ask.chain or { own.note.lane }) do
    links[place] = id == own.note.lane and own or opened[id]
    if not links[place] then
      return nil
    end
  end
  return links
end

-- A report with no serial was made under another chain, and is only told again.
function chains.hear(lane, report)
  lane.cause = report.cause or lane.cause
  if report.serial == 0 then
    report.serial, report.bytes_through, lane.retold_at = lane.sent, lane.bytes, now
  end
end
