// Starts the bare loops that restock is compared with.
import { once } from "node:events";
import { NODES } from "../harness/api.ts";
import { DONGLE, values } from "../harness/objects.ts";
import { start, stop } from "../harness/processes.ts";
import { node24 } from "../harness/tools.ts";
import { LONG } from "./measure.ts";

const STATE = "restock.dev/state";
/** restock's default. */
const CONCURRENCY = 16;
/** The pods that restock watches. */
const ACTIVE_PODS = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

async function startLoop({ cluster }, job) {
  const loop = start(node24(), ["bench/bare-loop.js"], { stdio: ["ignore", "inherit", "inherit", "ipc"] });
  loop.on("exit", (code) => code && loop.emit("error", new Error(`the bare loop exited with ${code}`)));
  const ask = (message) => {
    loop.send(message);
    return once(loop, "message", { signal: AbortSignal.timeout(LONG.timeoutMs) });
  };
  // An administrator would be spared authorization and flow control.
  await ask({ port: cluster.port, caFile: cluster.caFile, token: cluster.tokens.restock, ...job });
  return { pid: loop.pid, ask, stop: () => stop(loop) };
}

/** A watch from now on, which counts the events of one type. */
const watchOf = async ({ api }, path, counts, fieldSelector = "") => ({
  path: `${path}?${new URLSearchParams({ watch: "true", fieldSelector })}`,
  resourceVersion: (await api.get(`${path}?limit=1`)).metadata.resourceVersion,
  counts,
});

/** What restock would send to raise a node's value by one: the value, and its record with that value in it. */
function patchFor({ name, resourceVersion, annotations }, quantity) {
  const record = JSON.parse(annotations[STATE], (_, value) =>
    value?.name === DONGLE && "count" in value ? { ...value, count: quantity } : value,
  );
  const metadata = { resourceVersion, annotations: { [STATE]: JSON.stringify(record) } };
  return { path: `${NODES}/${name}/status`, body: { metadata, status: values({ [DONGLE]: quantity }) } };
}

/** Edits the policy, and gives a loop that is ready to repair the fleet. */
export async function startRepairLoop(testbed, { watches }) {
  const nodes = await testbed.verify();
  await testbed.raise();
  const loop = await startLoop(testbed, {
    patches: nodes.map((node) => patchFor(node, testbed.quantity)),
    watch: watches && (await watchOf(testbed, NODES, "MODIFIED")),
  });
  return {
    pid: loop.pid,
    run: () => loop.ask({ concurrency: CONCURRENCY, events: watches ? nodes.length : 0 }),
    async stop() {
      await loop.stop();
      await testbed.verify();
    },
  };
}

/** A loop that only watches pods and parses them. */
export async function startPodLoop(testbed) {
  const watch = await watchOf(testbed, "/api/v1/pods", "DELETED", ACTIVE_PODS);
  const loop = await startLoop(testbed, { patches: [], watch });
  return { ...loop, seesDeletions: (events) => loop.ask({ events }) };
}
