-- Loading and saving. A lane is one packed value, and so are a route's shared buckets.

local store = {}
do
  local IDLE_LIFE = HOUR
  local RELIST_EVERY = 10 * SECOND
  local routes, tidied = {}, {}

  local function load(key)
    local packed = redis.call('GET', key)
    return packed and cmsgpack.unpack(packed)
  end

  local function save(key, state, life)
    redis.call('SET', key, cmsgpack.pack(state), 'PX', string.format('%d', life))
  end

  local function life_of(state)
    return IDLE_LIFE + max(0, (state.keep_until or 0) - now)
  end

  local function list(note, lane)
    local key = 'gate:lanes:' .. note.route
    lane.listed_at = now
    redis.call('ZADD', key, now + IDLE_LIFE, note.lane)
    if not tidied[key] then
      tidied[key] = true
      redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
      redis.call('PEXPIRE', key, IDLE_LIFE)
    end
  end

  -- State that matters until `time` outlives the usual idle spell.
  function store.keep_until(state, time)
    state.keep_until = max(state.keep_until or 0, time)
  end

  function store.lane(note)
    return load('gate:lane:' .. note.lane) or { sent = 0, bytes = 0, failures = 0 }
  end

  function store.save_lane(note, lane)
    if now - (lane.listed_at or -huge) > RELIST_EVERY then
      list(note, lane)
    end
    save('gate:lane:' .. note.lane, lane, life_of(lane))
  end

  function store.route(note)
    routes[note.route] = routes[note.route] or load('gate:route:' .. note.route) or {}
    return routes[note.route]
  end

  function store.drop_routes()
    routes = {}
  end

  function store.save_routes()
    for id, route in pairs(routes) do
      save('gate:route:' .. id, route, life_of(route))
    end
  end
end
