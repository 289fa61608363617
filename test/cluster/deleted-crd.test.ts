// Deleting the CRD deletes every policy. Each node is then served from its own record.
import assert from "node:assert/strict";
import { test } from "node:test";
import { CRDS, NODES, POLICIES } from "../../harness/api.ts";
import { DONGLE, GPU, valueIn, values } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { becomes, eventually } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster({ crd: false });
const SPEC = { advertise: [{ name: DONGLE, quantity: 4 }], devicePlugins: [{ name: GPU }] };
const pending = (operator, policy) => operator.metric(`restock_problems{policy="${policy}",reason="ReleasePending"}`);

async function servedNode(name, spec = SPEC) {
  await fleet.addNode(name, { resources: { [GPU]: 8 } });
  await fleet.addPolicy(name, spec);
  await fleet.statusOf(name, ({ readyNodes, confirmedPlugins }) => readyNodes === 1 && confirmedPlugins.length === 1);
}

async function deleteCrd() {
  await api.delete(`${CRDS}/noderesourcepolicies.restock.dev`);
  await becomes(() => api.list(CRDS), []);
  await eventually(() =>
    api.get(POLICIES).then(
      () => false,
      ({ message }) => /page not found/.test(message),
    ),
  );
}

async function assertServedAfterReimage(name, bootID) {
  await fleet.kubeletWrites(name, { ...values({ [DONGLE]: 0, [GPU]: 8 }), nodeInfo: { bootID } });
  await fleet.valueBecomes(name, GPU, "0/0");
  await fleet.valueBecomes(name, DONGLE, "4/4");
}

test("nodes are served while the CRD is gone, however long, and until their policy has followed it back", async (t) => {
  await cluster.installCrd();
  const first = await operatorFor(t, cluster);
  for (const name of ["early", "late", "meant"]) await servedNode(name);
  const lost = new Set();
  t.after(
    await api.watch(NODES, ({ object }) => {
      if (valueIn(object, DONGLE) === "absent" && !object.metadata.name.startsWith("marker"))
        lost.add(object.metadata.name);
    }),
  );

  await deleteCrd();
  await becomes(async () => (await first.get("/readyz")).status, 503);
  await assertServedAfterReimage("early", "second");
  for (const name of ["early", "late", "meant"]) await becomes(() => pending(first, name), 1);
  assert.deepEqual(
    first.logs
      .filter(({ level, reason }) => level === "warn" && reason !== "ReleasePending")
      .map(({ msg }) => /is the CRD installed/.test(msg)),
    [true],
  );

  await first.stop();
  const second = await operatorFor(t, cluster, { ready: false, clockShiftSeconds: 7200 });
  await assertServedAfterReimage("late", "second");
  assert.equal((await restock(cluster.kubeconfig, ["release", "meant", "--yes"])).code, 0);

  await cluster.installCrd();
  await second.ready();
  await fleet.addPolicy("early", { ...SPEC, releaseAfterSeconds: 0 });
  await fleet.statusOf("early", ({ matchedNodes }) => matchedNodes === 1);
  await assertServedAfterReimage("late", "third");
  assert.deepEqual([await pending(second, "late"), [...lost]], [1, ["meant"]]);

  await fleet.deletePolicy("early");
  await fleet.valueBecomes("early", DONGLE, "absent");
});

test("a controller that learns of the deleted policies only once the CRD is gone removes nothing, not even at once", async (t) => {
  const operator = await operatorFor(t, cluster);
  await servedNode("hasty", { ...SPEC, releaseAfterSeconds: 0 });
  operator.child.kill("SIGSTOP");
  await deleteCrd().finally(() => operator.child.kill("SIGCONT"));
  await becomes(() => pending(operator, "hasty"), 1);
  assert.equal(await fleet.value("hasty", DONGLE), "4/4");
  await assertServedAfterReimage("hasty", "second");
});
