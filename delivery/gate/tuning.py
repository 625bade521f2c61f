"""The numbers of the Lua script, by the file that uses them. Durations are milliseconds."""

from delivery.learning.tuning import MINUTE, SECOND, SLICE, SUMMARISE_AT

HOUR = 60 * MINUTE
DAY = 24 * HOUR
_SHORT_WINDOW = 2 * SECOND  # whole seconds say little of when such a window ends


class Admission:
    # How far ahead sends are booked. A call waits for those, so jobs book less far beside calls.
    HORIZON, HORIZON_BESIDE_CALLS, HORIZON_WHEN_LATE = 100, 45, 250
    SHARE_AFTER_A_TURN = 0.65  # lets a lane that has had no send book further ahead
    SHARE_GIVING_WAY = 0.4  # and a higher priority further than that
    REST = 800  # a pause this long ends a run of sends


class Alarm:
    NO_RULE = 5  # the score that blocks a lane
    ALONE = 12  # a lone request keeps to its own backoff
    NOISE_OF_503 = 0.1  # they are often random, so this many more strays are assumed
    KEPT = 0.995  # of the moving count of strays, with each success


class Blocks:
    UNAIDED_PROBE = 250  # at the soonest, if the learner never says when


class Bookings:
    MOST, MOST_MOVES = 32, 9
    TOO_LATE_TO_SWAP = 1
    TOLD_FOR = 10 * SECOND


class Breaker:
    RUN_BARRED = 2  # a bad credential or a spent quota is seldom one job's doing
    RUN_FAILED = 5
    LIMITED_FOR = 2 * SECOND  # after a success, bare 503s count as refusals
    LONGEST_LIMITED = 5 * MINUTE  # the most that this grows to, where they keep coming back
    RUN_ALONE = 12  # with no backlog to protect, a job keeps to its own backoff
    RUN_PER_FLAKINESS = 40  # among successes, a longer run of failures happens by chance
    KEPT = 0.98  # of `flakiness`, the moving average of failures, with each reply
    SOONEST, LATEST = 250, 30 * SECOND  # from a failure to the next probe
    RECHECK = 5 * SECOND  # a call may close it meanwhile
    SAME_MOMENT = 100


class Buckets:
    RECHECK = 500  # while replies are due, whose readings may shorten a wait
    FIRST_CUSHION, MOST_CUSHION = 0.04, 0.3  # left for errors and for clients that we can't see


class Budgets:
    # `limit_near` is raised at the first, and again only after the second.
    NEAR, CLEAR = 0.1, 0.25


class Chains:
    MOST_POSTS, FEED_LIFE = 128, MINUTE


class Counters:
    SHORT_WINDOW = _SHORT_WINDOW
    LEAST_CARRIED = 1 / 3  # of the limit; of two windows running, one carries at least half
    JUST_AFTER = 0.8  # of the window is left; any later, another client may have spent it
    LEAST_IDLE = 500  # a sliding log's reset also jumps, but in the midst of a burst
    CUSHION = 0.02  # it is lost in every window, unlike a bucket's


class Holders:
    HOLD_MS = 8 * SECOND
    JOB_SLOTS = 100
    PATIENCE = 250  # how long after it was told to come back a process keeps its claim


class Journal:
    SLICE = SLICE
    MOST_CHANGES = 4 * SUMMARISE_AT  # while no summary comes, later ones are lumped together


class Learned:
    SHORT_WINDOW = _SHORT_WINDOW
    LONGEST_REFILL = 400  # before a test, in case such a window is really a bucket
    TEST_SLACK = 100  # how late a window's test may go
    CLOCK_MARGIN = 30  # the upstream's clock may be this far behind Redis's


class Learner:
    BACKLOG = 16  # jobs
    MEMORY = HOUR  # after the last refusal
    STRETCH_ENDS_AFTER = 10 * SECOND  # of quiet, on a lane with no rule
    LATE = 20  # a request that left later than this is moved in the journal
    ENDING = 6 * SECOND  # a little over a job's first backoff
    REVIEW_POLL, PROBE_POLL = 3, 25


class Limits:
    TURN = 20  # a lane that had one of the last so many sends has had its turn


class Resets:
    LONGEST_TRIED = 40 * SECOND  # in a longer window the second is not worth a refusal


class Reviews:
    LOST_AFTER = SECOND  # then the next process that calls is asked
    HOLD = 100  # the longest that a lane waits for an answer, before going on by its old rule
    MOST_FINDINGS = 8


class SendLog:
    # Each slice is wider than the one before, so that a burst is cut finely and a full window
    # still has no more than about 60.
    WIDENS_BY = 1 / 1800


class SlowStart:
    FIRST_ALLOWANCE = 8
    PER_SUCCESS, PER_SUCCESS_WITHIN_BUDGET = 1 / 8, 1
    DOUBLES_IN, HALVES_IN = 500, SECOND
    SLOW_REPLY, SILENCE = 200, 400  # time counts in full where successes are this slow to come
    CALLS_WAIT_FOR = 5 * SECOND  # after a pause or a block; otherwise they go straight through
    JITTER = 20
    NOISY = 0.02  # of requests are strays


class Store:
    IDLE_LIFE = HOUR
    RELIST_EVERY = 10 * SECOND
    MOST_UNLISTED = 10  # for each that is listed, which keeps a run short


class Tenth:
    CALLS_TO_A_JOB = 9
    MANY_JOBS = 50  # in flight, where there is no cap to have a tenth of


class Windows:
    LEFT_FOR_OTHERS = 0.02
    LEAST_SHARE = 0.25  # of what is left of a shared budget, that may be in flight
    FIRST_SHARE = 1 / 8  # for a new lane: others that started with it are still speeding up
    ONE_BACK = 1.2  # a sliding counter has given one back after this many of its mean intervals
    SHARED_FOR = 5  # windows
    SOON = 150  # our own count is worth this much more waiting, since it needs no probe
