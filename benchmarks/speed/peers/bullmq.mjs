// node bullmq.mjs fill|work REDIS_PORT JOBS|CONCURRENCY BODY|URL
import http from "node:http";
import { Queue, Worker } from "bullmq";

const [role, port, number, text] = process.argv.slice(2);
const connection = { host: "127.0.0.1", port: Number(port) };

if (role === "fill") {
  const queue = new Queue("jobs", { connection });
  const bulk = Array.from({ length: 1000 }, () => ({ name: "post", data: { body: text } }));
  for (let added = 0; added < Number(number); added += bulk.length) await queue.addBulk(bulk);
  await queue.close();
} else {
  const agent = new http.Agent({ keepAlive: true, maxFreeSockets: Number(number) });
  const options = { method: "POST", agent, headers: { "content-type": "application/json" } };
  const post = (job) =>
    new Promise((resolve, reject) => {
      const request = http.request(text, options, (response) => {
        let body = "";
        response.on("data", (chunk) => (body += chunk));
        response.on("end", () => resolve({ status: response.statusCode, body }));
      });
      request.on("error", reject).end(job.data.body);
    });
  const worker = new Worker("jobs", post, { connection, concurrency: Number(number), autorun: false });
  await worker.waitUntilReady();
  console.log("ready");
  process.stdin.once("data", () => worker.run());
}
