-- The gate's one script. wire.py puts each part in place of its line, and a part may use those
-- before it. Every time and duration is in milliseconds.

-- #include basics
-- #include store
-- #include timing
-- #include bookings
-- #include plan
-- #include holders
-- #include limits
-- #include ramp
-- #include pause
-- #include breaker
-- #include history
-- #include costs
-- #include resets
-- #include windows
-- #include buckets
-- #include budgets

local journal, alarm, blocks, guesses, infer = {}, nil, nil, nil, nil

-- Redis defines every function afresh on each run, and most runs need none of these.
local function load_learner()
  if infer then
    return
  end
  -- #include learner/curve
  -- #include learner/reading
  -- #include learner/alarm
  -- #include learner/blocks
  -- #include learner/shapes
  -- #include learner/rate_guess
  -- #include learner/window_guess
  -- #include learner/slots_guess
  -- #include learner/rate_fit
  -- #include learner/clock_fit
  -- #include learner/window_fit
  -- #include learner/slots_fit
  -- #include learner/inference
end

-- #include journal
-- #include learning
-- #include admit
-- #include main
