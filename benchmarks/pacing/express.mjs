// node express.mjs PORT LOG_FILE LIMIT WINDOW_S LATENCY_S
// Each path has a quota of its own. The log has a line for each request: time, status, path.
import { createWriteStream } from "node:fs";
import express from "express";
import { rateLimit } from "express-rate-limit";

const [port, logFile, limit, windowS, latencyS] = process.argv.slice(2);
const log = createWriteStream(logFile, { flags: "a" });
const quota = { limit: Number(limit), windowMs: windowS * 1000, keyGenerator: (r) => r.originalUrl };

const app = express();
app.use((request, response, next) => {
  const arrived = Date.now() / 1000;
  response.on("finish", () => log.write(`${arrived} ${response.statusCode} ${request.originalUrl}\n`));
  next();
});
app.use("/express-ietf", rateLimit({ ...quota, standardHeaders: "draft-8", legacyHeaders: false }));
app.use("/express-epoch", rateLimit({ ...quota, standardHeaders: false, legacyHeaders: true }));
app.use((_, response) => {
  setTimeout(() => response.send("ok"), latencyS * 1000 * (0.6 + 0.8 * Math.random()));
});
app.listen(Number(port), "127.0.0.1");
