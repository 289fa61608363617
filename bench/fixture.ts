// A large fleet takes minutes to make, so etcd's data is kept. Every part of every run starts from a copy of it.
import { createHash } from "node:crypto";
import { cpSync, existsSync, readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { startControlPlane } from "../harness/control-plane.ts";
import { lane } from "../harness/lanes.ts";
import { scratchFolder } from "../harness/processes.ts";
import { CACHE } from "../harness/tools.ts";
import { startRestock } from "./contenders.ts";
import { CONTENDER_CORE, SERVER_CORE, startingOn } from "./cores.ts";
import { addNodes, addPods, addPolicy } from "./fleet.ts";
import { step } from "./measure.ts";

const recipe = createHash("sha256").update(lane.name).update(readFileSync("bench/fleet.ts"));
const FOLDER = join(CACHE, `bench-${recipe.digest("hex").slice(0, 8)}`);

/** Nothing is timed meanwhile, so the API server has both cores. restock then writes its records. */
async function make(nodes, pods, data) {
  const cluster = await startingOn([SERVER_CORE, CONTENDER_CORE], () => startControlPlane({ audit: false }));
  await addPolicy(cluster.api);
  await addNodes(cluster.api, nodes);
  await addPods(cluster.api, pods, nodes);
  const operator = await startRestock({ cluster });
  await operator.settled();
  await operator.stop();
  await cluster.stop();
  cpSync(join(cluster.folder, "etcd"), `${data}.new`, { recursive: true });
  renameSync(`${data}.new`, data);
}

/** etcd's data for this many nodes and pods, and the benchmark's policy. It is made if it is not there yet. */
export async function keptFleet({ nodes, pods }) {
  const data = join(FOLDER, `${nodes}-nodes-${pods}-pods`);
  if (!existsSync(data)) await step(`made ${data}`, () => make(nodes, pods, data));
  return data;
}

/** A folder for a control plane that has such a fleet. */
export async function folderWith(size) {
  const folder = scratchFolder();
  cpSync(await keptFleet(size), join(folder, "etcd"), { recursive: true });
  return folder;
}
