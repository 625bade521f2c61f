-- A lane that has met a limit is blocked until a named wait ends, or else until a single probe is
-- let in. The block records what that showed; learning/terms.py explains its fields.

function blocks.extend(state, report)
  local block = state.block
  block.last_refused = max(block.last_refused, report.sent_at)
  block.shut_until = max(block.shut_until, report.sent_at)
  if block.probe_at and report.serial <= block.serial then
    block.overshoot = block.overshoot + 1
  elseif report.wait then -- if refusals count too, probes that merely obey it may never get in
    local apart = block.probe_at and min(since(block.first_refused) * PROBE_BACKOFF, PROBES_APART)
    block.probe_at, block.open_by, block.needs_probe_time = now + (apart or 0), huge, nil
  else
    block.probe_at = now + max(UNAIDED_PROBE, since(block.first_refused) * PROBE_BACKOFF)
    block.open_by, block.needs_probe_time = huge, true
    reviews.request(state, nil, true)
  end
  if report.wait then
    local ends_at = report.sent_at + report.wait
    block.wait, block.open_by = report.wait, min(block.open_by, (ends_at + now + report.wait) / 2)
    block.shut_until = max(block.shut_until, ends_at - rounding_of(report.wait))
  end
end

function blocks.begin(lane, state, report)
  local block = { began = state.began, first_refused = report.sent_at, serial = lane.sent }
  block.last_refused, block.shut_until, block.overshoot, block.first_wait = 0, 0, 1, report.wait
  block.crowd, block.refusals = state.alarm.least_crowd, state.alarm.run
  state.block, lane.halted_at = block, now
  blocks.extend(state, report)
end

-- The upstream had room again at `time`, and has let in so many `probes`.
function blocks.close(state, time, probes)
  local block = state.block
  block.open_by = clamp(block.open_by, block.shut_until, time)
  block.total = state.journal.total - probes
  block.served = block.total - state.before
  state.block, state.began, state.before, state.resumed_at = nil, time, block.total, time
  state.alarm.score, state.alarm.run = 0, 0
  reviews.request(state, { kind = 'reopened', block = block }, true)
end

-- A slow upstream refuses far sooner than it answers, so a probe that has been out for a while
-- has been let in.
local function probe_has_passed(lane, state, load)
  return (lane.round_trip or 0) > 3 * state.refusal_took
    and load.flying > 0
    and lane.last_sent_at >= state.block.probe_at
    and since(lane.last_sent_at) > 2 * state.refusal_took + 30
end

-- Closes a block that has plainly ended, with no need of a probe's reply.
function blocks.close_if_over(lane, load)
  local state = lane[LEARNER] or NONE
  if not state.block then
    return
  elseif lane.sent > state.block.serial then
    return probe_has_passed(lane, state, load) and blocks.close(state, lane.last_sent_at, 1)
  elseif state.block.wait and pause.is_over(lane) and state.journal.total > state.before then
    blocks.close(state, now, 0)
  end
end
