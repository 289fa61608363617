import { after } from "node:test";
import { startControlPlane } from "../../harness/control-plane.ts";
import { fleetOf } from "../../harness/fleet.ts";
import { stopAll } from "../../harness/processes.ts";

/** A control plane for one test file. */
export async function testCluster(options = {}) {
  const cluster = await startControlPlane(options);
  after(async () => {
    await cluster.stop();
    await stopAll();
  });
  return { cluster, api: cluster.api, fleet: fleetOf(cluster) };
}
