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
import { addNodes, addPods, addPolicy, POLICY, WHOLE_FLEET } from "./fleet.ts";
import { step } from "./measure.ts";

const recipe = ["bench/fleet.ts", "crds/noderesourcepolicies.yaml"].reduce(
  (hash, file) => hash.update(readFileSync(file)),
  createHash("sha256").update(lane.name),
);
const FOLDER = join(CACHE, `bench-${recipe.digest("hex").slice(0, 8)}`);

/** Nothing is timed meanwhile, so the API server has both cores. restock then writes its records. */
async function make(nodes, pods, data) {
  const cluster = await startingOn([SERVER_CORE, CONTENDER_CORE], () =>
    startControlPlane({ audit: false, durable: true }),
  );
  await addPolicy(cluster.api, POLICY, WHOLE_FLEET, 1);
  await addNodes(cluster.api, 0, nodes);
  await addPods(cluster.api, pods, nodes);
  const operator = await startRestock({ cluster });
  await operator.settled();
  await operator.stop();
  await cluster.stop();
  cpSync(join(cluster.folder, "etcd"), `${data}.new`, { recursive: true });
  renameSync(`${data}.new`, data);
}

/** A folder for a control plane that has this many nodes and pods, and the benchmark's policy. */
export async function folderWith(nodes, pods) {
  const data = join(FOLDER, `${nodes}-nodes-${pods}-pods`);
  if (!existsSync(data)) await step(`made ${data}`, () => make(nodes, pods, data));
  const folder = scratchFolder();
  cpSync(data, join(folder, "etcd"), { recursive: true });
  return folder;
}
