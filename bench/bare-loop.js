// The least that can repair a fleet: restock's own patches over kept-alive connections, with the replies thrown away.
// With `watchFrom` it also watches the nodes and parses each event, as any operator must.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { Agent, request } from "node:https";

const [{ port, caFile, token, patches, watchFrom }] = await once(process, "message");
const agent = new Agent({ ca: readFileSync(caFile), keepAlive: true });
const headers = {
  authorization: `Bearer ${token}`,
  "content-type": "application/strategic-merge-patch+json",
  "user-agent": "restock",
  accept: "application/json",
};

const send = (method, path, body) =>
  new Promise((resolve, reject) =>
    request({ agent, host: "127.0.0.1", port, method, path: `/api/v1/nodes${path}`, headers }, (response) =>
      response.statusCode === 200 ? resolve(response) : reject(new Error(`${path} got ${response.statusCode}`)),
    )
      .on("error", reject)
      .end(body && JSON.stringify(body)),
  );

async function seeEveryPatch(resourceVersion) {
  // A busy API server ends the watch of a client that it takes to be behind.
  for (let seen = 0; seen < patches.length; ) {
    const response = await send("GET", `?watch=true&resourceVersion=${resourceVersion}`);
    let rest = "";
    await new Promise((resolve) =>
      response
        .setEncoding("utf8")
        .on("end", resolve)
        .on("data", (text) => {
          const lines = (rest + text).split("\n");
          rest = lines.pop();
          for (const line of lines) resourceVersion = JSON.parse(line).object.metadata.resourceVersion;
          seen += lines.length;
          if (seen >= patches.length) resolve();
        }),
    );
  }
}

const watched = watchFrom && seeEveryPatch(watchFrom);
process.send("ready");

const [{ concurrency }] = await once(process, "message");
const patchMs = [];
const queue = patches.values();
async function work() {
  for (const { name, body } of queue) {
    const sentAt = performance.now();
    await once((await send("PATCH", `/${name}/status`, body)).resume(), "end");
    patchMs.push(performance.now() - sentAt);
  }
}
await Promise.all([watched, ...Array.from({ length: concurrency }, work)]);
process.send(patchMs);
// It stays, so that its CPU time can be read.
await once(process, "message");
