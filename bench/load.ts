// Keeps cores and the API server busy for as long as some work takes.
import { NODES } from "../harness/api.ts";
import { DONGLE, values } from "../harness/objects.ts";
import { start, stop } from "../harness/processes.ts";
import { pin } from "./cores.ts";
import { nodeName, range } from "./fleet.ts";

/** A busy loop runs on each of these cores. A core may be named more than once. */
export async function withBusyLoops(cores, work) {
  const loops = cores.map((core) => {
    const loop = start("sh", ["-c", "while :; do :; done"]);
    pin(loop.pid, core);
    return loop;
  });
  return work().finally(() => Promise.all(loops.map((loop) => stop(loop))));
}

let quantity = 0;

/** A repair that never ends: each of the fleet's first `nodes` is patched again as soon as its last patch is answered. */
export async function withWriters(api, nodes, work) {
  let isOver = false;
  const writers = range(nodes).map(async (index) => {
    while (!isOver) await api.patch(`${NODES}/${nodeName(index)}/status`, { status: values({ [DONGLE]: ++quantity }) });
  });
  return work().finally(() => {
    isOver = true;
    return Promise.all(writers);
  });
}
