// What the API server can do with no operator in the way.
import { once } from "node:events";
import { finished } from "node:stream/promises";
import { NODES } from "../harness/api.ts";
import { DONGLE, values } from "../harness/objects.ts";
import { start, stop } from "../harness/processes.ts";
import { node24 } from "../harness/tools.ts";
import { cpuMs } from "./cores.ts";
import { quantile } from "./statistics.ts";

const STATE = "restock.dev/state";

/** What restock would send. If it were not, restock's next start would write, and the benchmark counts that. */
function patchFor({ name, resourceVersion, annotations }, quantity) {
  const state = JSON.parse(annotations[STATE]);
  state.policies[0].values[0].count = quantity;
  const metadata = { resourceVersion, annotations: { [STATE]: JSON.stringify(state) } };
  return { name, body: { metadata, status: values({ [DONGLE]: quantity }) } };
}

/** Edits the policy, and gives a bare loop that is ready to repair the fleet. */
export async function startBareLoop(testbed, { watches = false } = {}) {
  const { api, cluster } = testbed;
  const nodes = await testbed.verify();
  await testbed.raise();
  const loop = start(node24(), ["bench/bare-loop.js"], { stdio: ["ignore", "inherit", "inherit", "ipc"] });
  loop.on("exit", (code) => code && loop.emit("error", new Error(`the bare loop exited with ${code}`)));
  const ask = async (message) => {
    loop.send(message);
    return (await once(loop, "message"))[0];
  };
  await ask({
    port: cluster.port,
    caFile: cluster.caFile,
    // An administrator would be spared authorization and flow control.
    token: cluster.tokens.restock,
    patches: nodes.map((node) => patchFor(node, testbed.quantity)),
    watchFrom: watches && (await api.get(`${NODES}?limit=1`)).metadata.resourceVersion,
  });
  return {
    pid: loop.pid,
    /** Gives each patch's time. */
    repair: (concurrency) => ask({ concurrency }),
    async stop() {
      await stop(loop);
      await testbed.verify();
    },
  };
}

/** One repair of the fleet: the loop's CPU time, and the 99th percentile of a patch's time. */
export async function bareRepair(testbed, { concurrency, watches = false }) {
  const loop = await startBareLoop(testbed, { watches });
  const cpuBefore = cpuMs(loop.pid);
  const patchMs = await loop.repair(concurrency);
  const figures = { cpuMs: cpuMs(loop.pid) - cpuBefore, p99: quantile(patchMs, 0.99) };
  await loop.stop();
  return figures;
}

/** Fetches a paged list, reading no more of each page than the token for the next. */
async function discardList(api, path) {
  for (let token = ""; token !== undefined; ) {
    const response = await api.open("GET", `${path}${token && `&continue=${token}`}`);
    if (response.statusCode !== 200) throw new Error(`${path} got ${response.statusCode}`);
    let head = "";
    await finished(
      response.on("data", (chunk) => {
        if (head.length < 1000) head += chunk.toString("utf8", 0, 1000);
      }),
    );
    token = /"continue":"([^"]+)"/.exec(head)?.[1];
  }
}

export const NODE_LIST = `${NODES}?limit=500`;
export const POD_LIST = `/api/v1/pods?limit=500&fieldSelector=${encodeURIComponent("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed")}`;

/** How long it takes to fetch these lists side by side. */
export async function timeLists({ api }, ...paths) {
  const startedAt = performance.now();
  await Promise.all(paths.map((path) => discardList(api, path)));
  return performance.now() - startedAt;
}
