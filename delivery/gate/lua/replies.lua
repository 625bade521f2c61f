local function take_reply(lane, note, reply)
  if reply.wait then pause.begin(lane, note, reply.wait) end
  if reply.outcome == 'served' then lane.failures = 0 end
  if reply.outcome == 'failed' or reply.outcome == 'barred' then lane.failures = lane.failures + 1 end
end
