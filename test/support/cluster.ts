import { after } from "node:test";
import { startControlPlane } from "./control-plane.ts";
import { fleetOf } from "./fleet.ts";
import { stopAll } from "./processes.ts";

/** A control plane for one test file. */
export async function testCluster(options = {}) {
  const cluster = await startControlPlane(options);
  after(async () => {
    await cluster.stop();
    await stopAll();
  });
  return { cluster, api: cluster.api, fleet: fleetOf(cluster) };
}
