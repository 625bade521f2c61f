"""Every number that the learner is tuned by. They were chosen in the simulator.

A fit's misfit is like a negative logarithm of odds: 0 if such a limiter would have refused just
when the upstream did. Misfits add up, and what is unlikely beforehand adds its own.
"""

SECOND, MINUTE = 1000, 60_000

# --- Announced budgets

USUAL_FILL_TIME = 20 * SECOND  # Shopify's, which shows no reset
FIRST_MEASURE = 400  # the least time that a refill is first measured over
FULL = 0.9  # of the limit: such a bucket may have overflowed
AFTER_OVERRUN = 0.6  # of a measured refill, when it has led to a refusal
OVERRUN_LASTS, OVERRUN_REST = 100, 2 * SECOND  # its further refusals; and before more is tried
OVERHEAD = 100  # bytes; even a request with no body costs something
FIRST_PRICES = {"tokens": 0.25, "bytes": 1, "points": 0.01}  # of a byte
PRICE_KEPT = 0.99  # of the price's moving average, with each request

# --- The journal

SLICE = 8  # changes this close together are written as one
SUMMARISE_AT = 96  # changes; the gate asks for a summary then
MOST_POINTS = 96  # in a summary, which keeps a lane's state under 4 kB
FIRST_TOLERANCE = 0.1  # requests; doubled until the summary is small enough
IDLE_GAP, IDLE_GAP_PER_AGE = 2 * SECOND, 1 / 8  # times the tolerance: a longer gap stays flat

# --- Blocks and probes

BLOCKS_REMEMBERED = 4  # older ones may be of a limit that has since changed
FEWEST_SERVED = 3  # a first block after fewer successes shows no rate
BRIEF = 200  # a bucket's next token, or the end of a request in flight, comes within this
FIRST_PROBE = 250  # soon enough for a bucket, at the price of one refusal for a window
SOONEST_PROBE = 10  # after the last send, so that a probe overtakes nothing
PROBE_TOKENS = 2  # under a rate, a probe waits for this many to have come back
PAST_THE_SECOND = 100  # a probe aims this far past a window's likely end, for jitter
TRIPS_TO_CONNECT, LONGEST_CONNECT = 2.25, 500  # TCP and TLS, with a little to spare
PROBE_BACKOFF = 1 / 6  # of the time blocked so far
PROBES_APART, BARE_PROBES_APART = 15 * SECOND, 5 * MINUTE  # at most, with a wait named or none
CLOCK_SPANS = MINUTE, 60 * MINUTE  # windows that often follow the clock
LONG_BLOCK = 10 * SECOND  # from then on, a probe goes just after each of those ends
TELLING_SHARE = 0.1  # of a window's limit; with less in it, another client has spent it
# The lengths that providers give their windows. No probe skips a multiple of 5 s among them.
USUAL_SECONDS = (*range(1, 11), 12, 15, 20, 30, 45, 60, 90, 120, 300, 600, 900, 1800, 3600)

# --- Every fit

MISCOUNT = 1.25  # requests: they arrive a little sooner or later than they leave
WORST_MISFIT = 4  # past this the limit has changed, and by how much says nothing
SHARED, SHARED_SPREAD = 0.8, 0.07  # the misfit of assuming another client, and its effect on counts
FADING = 0.6  # each older block counts this much of the one after it
INCUMBENT = 1.5  # the shape in use gives way only to a clearly better one
OPTIMISM, MOST_LEAD = 2, 0.3  # the faster of two like fits is tried: only it can be refuted
FAR_FASTER, BOLDNESS = 3, 3  # so may one that is this many times faster, and fits this much worse
CLOSE_RIVAL = 2.5  # a window that fits at most this much worse than a bucket may yet be right
LEAST_SHARE = 0.3  # limits seldom collapse below this much of what lately got through
SEARCH_FROM, SEARCH_LOOKS_BACK = 1.5, 10 * SECOND  # with no fit: times the recent rate

# --- Fitting a window

JITTER = 20  # between a request's send time and its arrival
COUNT_SPREAD, FULLEST_SPREAD = 0.015, 0.005  # of the limit: at a block, and over it at any time
SMALLEST_SHARE = 1 / 8  # of the fullest window; a count below that is no limit
STRADDLES = 2.2  # a burst across a fixed window's start gets up to about twice the limit
SPAN_SLACK = 50  # by which two reopenings may seem less than a span apart
FIRST_BLOCK_WEIGHT = 0.7  # it met unpaced traffic, so it tells shapes apart best
SHORT_SPANS = 0.5  # misfit for each e-fold of the span: a long one explains anything
# What each of these adds to the misfit.
STRADDLED = 1.4  # the count spans two fixed windows
BEGAN_LATE = 0.7  # the window began at the latest time that it could have
ODD_SPAN = 1  # not among USUAL_SECONDS
COLLAPSED = 3  # slower than LEAST_SHARE allows
OUTLASTED = 2  # the block went on after such a window would have reopened
TINY_WINDOW = 3  # a limit of one fits any slow bucket; so does two, against a rate that is sure
FLAT_PENALTY = 2  # every wait is the same
REOPENED_AT_ONCE, AT_ONCE = 2, 400  # as a bucket does
CUT_SHORT, SHORT_BURST, LONG_RUN = 2.5, 12, 40  # a few served after many, as by an empty bucket
BEGAN_WITH_STRETCH = -0.5  # a first window that began with the traffic
TRUSTED, TRUST_COUNTED = -2.2, 1.5  # for each point of the known window's trust, up to this many

CLOCK_SKEW = 30  # between the upstream's clock and Redis's
ON_THE_CLOCK, WRONG_END = 0.4, 4  # misfits: of assuming the clock, and of a block ending off it
WINDOWS_CHECKED = 3  # before the block, for one that held more than the limit

# --- Pacing by a window

SAME_LIMIT = 0.7, 1.1  # a new limit within these shares of the known one bears it out
MOST_TRUST = 3  # so that a changed limit wins within a few blocks
MOST_REST = 8  # windows between tests
TEST_EVERY = 100  # requests at least, which keeps tests to 1% of them
TEST_PRICE = 30  # a test that lost time is not repeated for this many times as long
TEST_PATIENCE, TEST_PATIENCE_WITH_WAITS = 2 * SECOND, 10 * SECOND  # for a cheap moment to test
TEST_SOONER = 1 / 8  # of the span, so that tests meet every part of a window in turn
EXPECTED_OVERRUN = 950  # a wait that is rounded up ends within this of the window's end
DOUBTFUL_LIMIT = 32  # so few requests may well have met no limit at all
MOST_UNDER_WAY = 10  # refusals on their way back, should the limit have fallen
BURST_SHARE = 1 / 6, 1 / 2  # of the span: the least and the most that a burst is spread over
BRISK_BURST, BRISK_INTERVAL = 2 * SECOND, 20  # that least is no longer than either of these gives
LOG_SLICES, LOG_MARGIN = 40, 500  # the first log's size, and how far past a span it reaches
OUTGROWN_BY = 2  # times the window's rate: where the search starts once a test is served
OUTGROWN_LEAST = 20 / SECOND  # and at least, if nothing had borne the window out

# --- Lockouts

LOCKOUT_ALIKE = 0.6  # of the length that it was expected to have
MIDDLING_LIMIT, LEAN = 50, 0.25  # larger limits go with longer spans, by about this power
ROUND_SECONDS = 1, 2, 5, 10, 30, 60, 300, 3600
ROUND_LIMIT = 5  # a limit that someone chose is a multiple of this
FIRST_TEST_PRICE = 10  # as TEST_PRICE, while the only lockout may have been a stray
ODDITY = 0.2  # misfit of a span that is not round, and of one that doesn't divide the lockout
WORTH_A_LOCKOUT = 2.5  # where the span can't be this many times too long, tries are rare
WORTH_A_LOCKOUT_IF_ODD = 1.3  # the same, for a span that nobody is likely to have chosen
LOCKOUT_MARGIN = 1.02  # on the span, since one early request costs so much

# --- Fitting a bucket

ROUNDS, RATES_A_ROUND = 3, 14  # of a search that narrows to about 0.3%
NEARLY_AS_GOOD = 0.8  # rates within this misfit of the best make up its range
LATEST_WEIGHT = 1.5  # of the newest stretch
DEPTH_SPREAD = 0.01  # of the depth, added to MISCOUNT
AGREES_WITHIN = 3  # tolerances
ERROR_TRACE = 1 / 50  # survives WORST_MISFIT, and leads the search to a narrow fit
WAIT_TOKENS = 0.5  # a bucket's named wait is for one token, give or take this
BURST_TAIL = 100  # requests in flight are refused this long after the first
OPENING_STEP = 0.7  # each remembered end of the first burst is this much of the one before
FASTEST_OF, KEPT_UP_OF = 8, 20  # the last requests before a block, that bound the rate
MOST_RISE = 1.5  # of the range's top over its bottom, for a rate that outdid its rule
SURE_WITHIN = 1.1  # a range this narrow fixes the depth
# What each of these adds to the misfit.
ANY_BUCKET = 1.1  # two free numbers fit almost anything
RESIZED = 1  # the depth has changed
PER_MISSING_TOKEN, USUAL_DEPTH = 0.5, 4  # few buckets are shallower
PER_E_FOLD_CHANGE, FREE_CHANGE = 1.5, 0.3  # from the last sure rate

# --- Pacing by a rate

SAFETY = 0.99  # of the slowest rate that fits
SLOWEST = 1 / (15 * MINUTE)  # so that a wrong fit never stops a lane for good
GROWN_WAIT = 3 * SECOND  # more than rounding explains
REGAINED_SHARE = 0.5  # the limit may have fallen meanwhile
LEAST_EVIDENCE, SEARCH_FROM_FIT = 8, 1.2  # after fewer successes, a search starts just over the fit
LEFTOVERS_LAST = 10 * SECOND  # from the first block; until then one search may follow another
LEAST_DOUBT = 0.02  # the range is never taken to be narrower
BURST_KEPT, BURST_SPARED = 0.95, 5  # a burst stays under the depth by this share and count
DEEP = 25  # a shallower bucket saves too little during a block to be worth a burst
# The rate creeps through its range, for longer the more a block costs and the less is to gain.
CREEP_PER_REFUSAL, CREEP_PER_COST, LONGEST_CREEP = 15, 0.7, 15 * MINUTE
REFUSAL_WORTH, FEWEST_REFUSALS = 2, 4  # a refusal is as bad as sending this many fewer
TRUSTED_FOR, TRUSTED_FOR_IF_DEAR, DEAR = 2, 5, 500  # times the traffic that bore the fit out
CREEP_STEPS = 8  # straight pieces of its parabola
# Then its excess over the range's bottom doubles again and again, as in slow start.
DOUBLES_IN = 350  # at the quickest
MOST_ROUND_TRIPS = 8  # added to that, so that few requests are under way at the first refusal
CARE, CARE_PER_REQUEST = (2.5, 25), 1 / 3  # requests to a doubling, by what bore the fit out
NEAR, CARE_WHEN_FAR = 1 / 4, 5  # past this excess the fit is wrong, and care is wasted
RACE_STEP = 1.5  # growth of the excess between two points of the schedule
OUTGROWN, NO_LIMIT = 16, 500 / SECOND  # times the range's top, and at least: the limit is gone

# --- Requests at once

FEWEST_SLOTS = 3  # an even rate serves as well for fewer
FEWEST_SLOTS_WITH_WAITS = 8  # small crowds are often alike by chance, and each try costs a wait
MET_AT_ONCE = 7  # slow start begins with 8 in flight, so fewer slots refuse at once
CROWD_MISCOUNT, CROWD_SPREAD = 1.5, 0.08  # how much crowds differ under one limit
HOLDING_SHARE = 0.92  # the rest of a crowd was on its way there or back, and held no slot
EVEN_FLOW, HELD_UP, HELD_LONG = 3, 4, 30  # requests served for each slot, that show each of these
# What each of these adds to the misfit.
ANY_SLOTS = 0.8
PER_QUICK_FAILURE = 0.8  # for each slots rule that did not hold long
FAILED_AT_ONCE = 1  # the one in force did not even hold up
WITH_WAITS = 0.4  # such limiters seldom name a wait
ALIKE = -2  # a burst and an even flow meet a bucket with unlike crowds
FIRST_RUN, LONGEST_RUN = 50, 400  # successes before a try; doubled by a failure, halved by a pass
WAITS_APART = 20  # a try that drew a named wait is not repeated for this many such waits
