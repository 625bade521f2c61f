// node upstreams.mjs UPSTREAMS
// UPSTREAMS is a JSON list of {port, log, latencyS, quotas}, with the outermost quota first.
// A log has a line for each request: time, status, path, token.
import { createWriteStream } from "node:fs";
import express from "express";
import { rateLimit } from "express-rate-limit";

// Whose count a request draws on, named as in tests/simulation/scopes.py.
const token = (request) => request.get("X-API-Key");
const owners = {
  everyone: () => "all",
  each_token: token,
  each_organisation: (request) => `${token(request).slice(1) % 2}`,
  fast_endpoint: (request) => request.path === "/fast" && "fast",
  slow_endpoint: (request) => request.path === "/slow" && "slow",
};

function refuse(request, response) {
  const waitS = Math.ceil((request.rateLimit.resetTime - Date.now()) / 1000);
  response.set("Retry-After", Math.max(waitS, 1)).sendStatus(429);
}

const refuseBare = (request, response) => response.sendStatus(429);

const limiter = ({ limit, windowS, isAnnounced, namesWait, whose }) =>
  rateLimit({
    limit,
    windowMs: windowS * 1000,
    keyGenerator: owners[whose],
    skip: (request) => !owners[whose](request),
    standardHeaders: isAnnounced && "draft-8",
    legacyHeaders: false,
    handler: namesWait ? refuse : refuseBare,
  });

for (const { port, log, latencyS, quotas } of JSON.parse(process.argv[2])) {
  const lines = createWriteStream(log);
  const record = (request, response, next) => {
    const arrived = Date.now() / 1000;
    const what = `${request.path} ${token(request)}`;
    response.on("finish", () => lines.write(`${arrived} ${response.statusCode} ${what}\n`));
    next();
  };
  const serve = (request, response) =>
    setTimeout(() => response.send("ok"), latencyS * 1000 * (0.6 + 0.8 * Math.random()));
  express()
    .use(record, ...quotas.map(limiter), serve)
    .listen(port, "127.0.0.1");
}
