// Other people's limiters, as Express middleware. Each URL has a quota of its own.
import { Ratelimit } from "@upstash/ratelimit";
import { rateLimit } from "express-rate-limit";
import { Redis } from "ioredis";
import { RateLimiterMemory } from "rate-limiter-flexible";
import { InMemoryRateLimiter } from "rolling-rate-limiter";

const seconds = (ms) => Math.max(Math.ceil(ms / 1000), 1);
const refuse = (response, ms) => response.set("Retry-After", seconds(ms)).sendStatus(429);
const announce = (response, limit, remaining, reset) =>
  response.set({
    "X-RateLimit-Limit": limit,
    "X-RateLimit-Remaining": remaining,
    "X-RateLimit-Reset": reset,
  });

function express(limit, windowS, headers) {
  const keyGenerator = (request) => request.originalUrl;
  return rateLimit({ limit, windowMs: windowS * 1000, keyGenerator, ...headers });
}

// The window, and half as much again of its rate for each second. Replies show the nearer.
function nearer(limit, windowS) {
  const brisk = new RateLimiterMemory({ points: Math.round((1.5 * limit) / windowS), duration: 1 });
  const window = new RateLimiterMemory({ points: limit, duration: windowS });
  return async ({ originalUrl }, response, next) => {
    const states = [];
    for (const limiter of [brisk, window]) {
      const state = await limiter.consume(originalUrl).catch((refusal) => refusal);
      states.push([limiter.points, state.remainingPoints, seconds(state.msBeforeNext)]);
      if (state.consumedPoints > limiter.points) {
        return refuse(announce(response, ...states.at(-1)), state.msBeforeNext);
      }
    }
    announce(response, ...states.sort((one, other) => one[1] - other[1])[0]);
    next();
  };
}

// Upstash's script, on a plain Redis, which doesn't know the flag on its first line.
function slidingCounter(limit, windowS, redisPort) {
  const client = new Redis(redisPort, "127.0.0.1");
  const redis = {
    evalsha: () => Promise.reject("NOSCRIPT"),
    eval: (script, keys, args) => client.eval(script.replace(/^#!.*/, ""), keys.length, keys, args),
  };
  const algorithm = Ratelimit.slidingWindow(limit, `${windowS} s`);
  const limiter = new Ratelimit({ redis, limiter: algorithm, ephemeralCache: false });
  return async ({ originalUrl }, response, next) => {
    const { success, remaining, reset } = await limiter.limit(originalUrl);
    announce(response, limit, remaining, reset);
    success ? next() : response.sendStatus(429);
  };
}

function countsRefusals(limit, windowS) {
  const limiter = new InMemoryRateLimiter({ maxInInterval: limit, interval: windowS * 1000 });
  return async ({ originalUrl }, response, next) => {
    const { blocked, millisecondsUntilAllowed } = await limiter.limitWithInfo(originalUrl);
    blocked ? refuse(response, millisecondsUntilAllowed) : next();
  };
}

function lockout(points, duration, blockDuration, namesWait = true) {
  const limiter = new RateLimiterMemory({ points, duration, blockDuration });
  return ({ originalUrl }, response, next) =>
    limiter.consume(originalUrl).then(
      () => next(),
      (refusal) => (namesWait ? refuse(response, refusal.msBeforeNext) : response.sendStatus(429)),
    );
}

export const limiters = (limit, windowS, redisPort) => ({
  "express-ietf": express(limit, windowS, { standardHeaders: "draft-8", legacyHeaders: false }),
  "express-epoch": express(limit, windowS, { standardHeaders: false, legacyHeaders: true }),
  nearer: nearer(limit, windowS),
  counter: slidingCounter(limit, windowS, redisPort),
  "counts-refusals": countsRefusals(limit, windowS),
  lockout: lockout(limit, windowS, 2 * windowS),
  "lockout-20": lockout(20, 1, 5),
  "lockout-60": lockout(60, 3, 5),
  "lockout-80": lockout(80, 4, 8),
  "lockout-5": lockout(5, 1, 30, false),
});
