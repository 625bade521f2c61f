-- So many requests at once. After a run of successes, one more is tried.

guesses.slots = {}
do
  local shape = guesses.slots
  local FIRST_RUN, LONGEST_RUN = 50, 400
  local WAITS_APART = 20 -- a try that drew a named wait is not repeated for this many such waits

  function shape.new(slots)
    return { shape = 'slots', slots = slots, proven = slots, run = 0, run_needed = FIRST_RUN }
  end

  function shape.restrict(plan, guess)
    plan:cap(guess.slots - plan.load.flying, GUESSED, plan.poll)
  end

  function shape.spend() end -- what is in flight says it all

  shape.refund = shape.spend

  function shape.served(guess, reply)
    guess.run = guess.run + (reply.crowd >= guess.slots - 1 and reply.count or 0)
    if guess.run >= max(guess.run_needed, 2 * guess.slots) then
      guess.run_needed = guess.slots > guess.proven and guess.run_needed / 2 or guess.run_needed
      guess.proven, guess.slots, guess.run = guess.slots, guess.slots + 1, 0
    end
    return guess
  end

  function shape.per_second(guess, lane)
    return guess.slots / max(lane.round_trip or SECOND, 1) * SECOND
  end

  function shape.refused(guess, reply, _, lane)
    if reply.crowd > guess.proven then
      guess.run_needed = guess.slots > guess.proven and min(2 * guess.run_needed, LONGEST_RUN)
        or guess.run_needed
      guess.slots = guess.proven
      guess.run = -WAITS_APART
        * min(reply.wait or 0, MINUTE)
        / SECOND
        * shape.per_second(guess, lane)
      return true
    end
  end
end
