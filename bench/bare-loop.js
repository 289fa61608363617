// The least that can do a job of restock's. It sends the patches that it is given over kept-alive connections, and throws
// the replies away. With `watch` it also watches that path and parses each event, as any operator must.
import { EventEmitter, once } from "node:events";
import { readFileSync } from "node:fs";
import { Agent, request } from "node:https";

const [{ port, caFile, token, patches, watch }] = await once(process, "message");
const agent = new Agent({ ca: readFileSync(caFile), keepAlive: true });
const headers = {
  authorization: `Bearer ${token}`,
  "content-type": "application/strategic-merge-patch+json",
  "user-agent": "restock",
  accept: "application/json",
};

const send = (method, path, body) =>
  new Promise((resolve, reject) =>
    request({ agent, host: "127.0.0.1", port, method, path, headers }, (response) =>
      response.statusCode === 200 ? resolve(response) : reject(new Error(`${path} got ${response.statusCode}`)),
    )
      .on("error", reject)
      .end(body && JSON.stringify(body)),
  );

const progress = new EventEmitter();
let seen = 0;

async function watchForever({ path, resourceVersion, counts }) {
  // A busy API server ends the watch of a client that it takes to be behind.
  for (;;) {
    const response = await send("GET", `${path}&resourceVersion=${resourceVersion}`);
    let rest = "";
    response.setEncoding("utf8").on("data", (text) => {
      const lines = (rest + text).split("\n");
      rest = lines.pop();
      for (const line of lines) {
        const { type, object } = JSON.parse(line);
        if (type === "ERROR") throw new Error(`the watch of ${path} failed: ${object.message}`);
        resourceVersion = object.metadata.resourceVersion;
        if (type === counts) progress.emit(`${++seen}`);
      }
    });
    await once(response, "end");
  }
}

const queue = patches.values();
async function work() {
  for (const { path, body } of queue) await once((await send("PATCH", path, body)).resume(), "end");
}

if (watch) void watchForever(watch);
// It answers once its patches are sent and it has counted this many events since it started.
process.on("message", async ({ concurrency = 0, events }) => {
  await Promise.all([seen >= events || once(progress, `${events}`), ...Array.from({ length: concurrency }, work)]);
  process.send("done");
});
process.send("ready");
