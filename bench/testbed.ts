// A control plane on its own core, with a fleet and the one policy that every scenario edits.
import { rmSync } from "node:fs";
import { CRDS, NODES } from "../harness/api.ts";
import { readCrd, startControlPlane } from "../harness/control-plane.ts";
import { fleetOf } from "../harness/fleet.ts";
import { GUARD_FLAGS } from "../harness/helm.ts";
import { DONGLE, valueIn } from "../harness/objects.ts";
import { startRestock } from "./contenders.ts";
import { SERVER_CORE, startingOn } from "./cores.ts";
import { folderWith } from "./fixture.ts";
import { advertising, FIRST_QUANTITY, POLICY } from "./fleet.ts";
import { LONG } from "./measure.ts";

/** Each scenario leaves every node and the policy at one quantity, with no operator running. */
function testbedOn(cluster, { program, profile, nodes, pods, asPackage }) {
  const { api } = cluster;
  const fleet = fleetOf(cluster);
  const testbed = {
    cluster,
    api,
    fleet,
    program,
    profile,
    asPackage,
    nodes,
    pods,
    quantity: FIRST_QUANTITY,
    raise: () => fleet.editPolicy(POLICY, advertising(++testbed.quantity)),
    /** Waits until restock has published that it is done with the policy as it stands. */
    published: () => fleet.statusOf(POLICY, () => {}, LONG),

    /** Every node's name, version and record. It throws unless all have the quantity: no contender is taken at its word. */
    async verify() {
      const found = [];
      for (let token = ""; token !== undefined; ) {
        const page = await api.get(`${NODES}?limit=2000&continue=${token}`);
        for (const node of page.items) {
          const { name, resourceVersion, annotations } = node.metadata;
          if (valueIn(node, DONGLE) !== `${testbed.quantity}/${testbed.quantity}`)
            throw new Error(`${name} has ${valueIn(node, DONGLE)}, not ${testbed.quantity}`);
          found.push({ name, resourceVersion, annotations });
        }
        token = page.metadata.continue;
      }
      if (found.length !== testbed.nodes) throw new Error(`there are ${found.length} nodes, not ${testbed.nodes}`);
      return found;
    },

    /** Gives `work` a restock that has nothing left to do. */
    async withRestock(work, args = []) {
      const operator = await startRestock({ ...testbed, args });
      await operator.settled();
      const result = await work(operator);
      await operator.stop();
      await testbed.verify();
      return result;
    },

    /** A server that starts at a later revision than a watch has seen cannot resume that watch. */
    expireWatches: () =>
      startingOn([SERVER_CORE], () =>
        cluster.restartServer(() =>
          fetch(`${cluster.etcdUrl}/v3/kv/put`, { method: "POST", body: JSON.stringify({ key: btoa("/bench") }) }),
        ),
      ),
  };
  return testbed;
}

/** Gives `work` a cluster of its own with this many nodes and pods. */
export async function withTestbed(settings, work) {
  const folder = await folderWith(settings);
  const cluster = await startingOn([SERVER_CORE], () =>
    startControlPlane({ folder, crd: false, audit: false, durable: true, flags: GUARD_FLAGS }),
  );
  // The kept fleet may be older than the CRD.
  const { metadata, spec } = readCrd();
  await cluster.api.patch(`${CRDS}/${metadata.name}`, { spec });
  const testbed = testbedOn(cluster, settings);
  // This warms the server, and brings the records up to what this restock writes.
  await testbed.withRestock(() => {});
  const result = await work(testbed);
  await cluster.stop();
  rmSync(folder, { recursive: true });
  return result;
}
