-- A lane that has met a limit is blocked until a named wait ends, or else until a single probe is
-- let in. The block records what that showed:
--   began           when the stretch of traffic before it began
--   first_refused, last_refused
--   shut_until, open_by   the limit reopened between these two times
--   served, total   requests served in the stretch, and in the whole journal
--   crowd           requests in flight at the refusals

blocks = {}
do
  local FIRST_PROBE = 250
  local PAST_THE_SECOND = 100

  function blocks.usual_seconds()
    return {
      1,
      2,
      3,
      4,
      5,
      6,
      7,
      8,
      9,
      10,
      12,
      15,
      20,
      30,
      45,
      60,
      90,
      120,
      300,
      600,
      900,
      1800,
      3600,
    }
  end

  -- On whole seconds from the stretch's start, ever further apart, but missing no usual window.
  local function next_whole_second(state, apart)
    local start = state.began + PAST_THE_SECOND
    local elapsed, seconds = (now - start) / SECOND, ceil((now + apart - start) / SECOND)
    for _, usual in ipairs(blocks.usual_seconds()) do
      seconds = usual > elapsed and usual % 5 == 0 and min(seconds, usual) or seconds
    end
    return start + seconds * SECOND
  end

  -- When a window that has proved itself gives back the first of what it holds.
  local function expected_end(state)
    local known = state.window
    if not known or known.trust == 0 then
      return 0
    end
    local sent = journal.read(state.journal)
    local expired = sent:at(state.block.first_refused - known.span + PAST_THE_SECOND)
    local holds_much = sent:at(now) - expired > known.limit / 10
    return holds_much and sent:time_of(expired) + known.span + PAST_THE_SECOND or 0
  end

  -- Soon at first, for a bucket; then as suits a window.
  local function next_probe(lane, state)
    local guess, blocked = state.guess or NONE, now - state.block.first_refused
    if blocked < FIRST_PROBE and guess.shape == 'rate' then
      return max(now + max(2 / guess.rate, blocked), lane.last_sent_at + 10)
    elseif blocked < FIRST_PROBE then
      return state.block.first_refused + FIRST_PROBE
    end
    local expected, apart = expected_end(state), (blocked + (guess.span or 0) / 2) / 6
    return expected > now and expected or next_whole_second(state, min(apart, 15 * SECOND))
  end

  -- A named wait is the pause's to keep. It may have been rounded up to whole seconds.
  function blocks.extend(lane, state, reply)
    local block = state.block
    block.last_refused = max(block.last_refused, reply.sent_at)
    block.shut_until = max(block.shut_until, reply.sent_at)
    if block.probe_at and reply.serial <= block.serial then
      block.overshoot = block.overshoot + 1
    else
      block.probe_at, block.open_by = reply.wait and now or next_probe(lane, state), huge
    end
    if reply.wait then
      block.wait = min(reply.wait, DAY)
      local rounding = is_whole_seconds(block.wait) and SECOND or 0
      block.shut_until = max(block.shut_until, reply.sent_at + block.wait - rounding)
      block.open_by = min(block.open_by, (reply.sent_at + now) / 2 + block.wait)
    end
  end

  function blocks.begin(lane, state, reply)
    state.block = {
      began = state.began,
      first_refused = reply.sent_at,
      last_refused = 0,
      shut_until = 0,
      overshoot = 1, -- refusals of requests that had already left
      crowd = state.alarm.least_crowd,
      serial = lane.sent,
    }
    lane.halted_at = now
    blocks.extend(lane, state, reply)
  end

  function blocks.close(state, time, probes)
    local block = state.block
    block.open_by = clamp(block.open_by, block.shut_until, time)
    block.total = state.journal.total - probes
    block.served, state.block = block.total - state.before, nil
    return block
  end

  -- A block that a bucket's next request, or the end of one in flight, could have ended.
  function blocks.is_brief(block)
    return block.shut_until - block.first_refused < 200
  end

  local function has_served(state)
    return state.journal.total > state.before
  end

  -- A slow upstream refuses far sooner than it answers, so a probe that has been out for a while
  -- has been let in.
  local function probe_has_passed(lane, state, load)
    return (lane.round_trip or 0) > 3 * state.refusal_took
      and load.flying > 0
      and lane.last_sent_at >= state.block.probe_at
      and now - lane.last_sent_at > 2 * state.refusal_took + 30
  end

  -- If the block has plainly ended with no probe's reply: when, and how many probes are out.
  function blocks.ending(lane, state, load)
    if lane.sent > state.block.serial then
      return probe_has_passed(lane, state, load) and lane.last_sent_at, 1
    end
    return state.block.wait and pause.is_over(lane) and has_served(state) and now, 0
  end

  function blocks.restrict(plan, state)
    -- Refusals with no success beside them show no rate. They hold a backlog, but not calls.
    if has_served(state) or state.blocks or not plan.ask.for_calls then
      plan.poll = min(plan.poll, 25)
      plan:probe(state.block.probe_at, 'refusals, which single requests are testing')
    end
  end
end
