// The real scheduler, with simulated nodes: a pool needs more than the one that a kubelet gives.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { parse } from "yaml";
import { DEVICE_CLASSES, POLICIES, SLICES } from "../../harness/api.ts";
import { needs } from "../../harness/lanes.ts";
import { conditionIn, sliceObject } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { becomes, eventually, succeeds } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

const NAME = "nvidia.com/gpu";
const DRIVER = "gpu.nvidia.com";

await withMachine({ gates: ["DRAExtendedResource"], controllers: "resourceclaim-controller" }, (machine) => {
  const { cluster, api, fleet } = machine;
  const look = async (node) => [await fleet.value(node, NAME), await fleet.gated(node)];
  const addPodFor = (name, node) => machine.addPod(name, { requests: { [NAME]: 1 }, nodeSelector: { node } });
  async function scheduledBy(name) {
    const { status } = await eventually(async () => {
      const pod = await fleet.pod(name);
      return pod.spec.nodeName !== undefined && pod;
    });
    return status.extendedResourceClaimStatus ? "DRA" : "plugin";
  }

  test(
    "plugin nodes and DRA nodes serve one name under one policy, and a node moves between them with no edit",
    needs("DRAExtendedResource"),
    async (t) => {
      await operatorFor(t, cluster);
      const selectors = [{ cel: { expression: `device.driver == '${DRIVER}'` } }];
      await api.create(DEVICE_CLASSES, { metadata: { name: "gpu" }, spec: { extendedResourceName: NAME, selectors } });
      const { metadata } = await api.create(POLICIES, parse(readFileSync("examples/dra-migration.yaml", "utf8")));
      for (const [node, resources] of [
        ["old", { [NAME]: 8 }],
        ["new", {}],
      ]) {
        await fleet.addNode(node, { labels: { pool: "migrating", node }, resources });
        await fleet.untaint(node, "node.kubernetes.io/not-ready");
      }
      await becomes(() => look("new"), ["absent", true]);
      await addPodFor("on-old", "old");
      await addPodFor("on-new", "new");
      assert.equal(await scheduledBy("on-old"), "plugin");
      await succeeds(async () => assert.equal(conditionIn(await fleet.pod("on-new"), "PodScheduled").status, "False"));
      await api.create(SLICES, sliceObject("new", DRIVER, 8));
      assert.equal(await scheduledBy("on-new"), "DRA");
      await fleet.statusOf(metadata.name, ({ readyNodes, problems }) => readyNodes === 2 && problems.length === 0);

      await fleet.deletePod("on-old");
      await fleet.reboot("old");
      await becomes(() => look("old"), ["0/0", true]);
      const { nodes } = JSON.parse((await restock(cluster.kubeconfig, ["status", "-o", "json"])).stdout);
      assert.deepEqual(
        nodes.map(({ name, state, resources }) => [name, state, resources[0].actual]),
        [
          ["new", "ready", "8"],
          ["old", "waiting", "0/0"],
        ],
      );
      await api.create(SLICES, sliceObject("old", DRIVER, 8));
      await addPodFor("moved", "old");
      assert.equal(await scheduledBy("moved"), "DRA");
      assert.deepEqual(await look("old"), ["absent", false]);

      await fleet.deletePod("on-new");
      await api.delete(`${SLICES}/new-${DRIVER}-1`);
      await fleet.reboot("new");
      await becomes(() => look("new"), ["absent", true]);
      await fleet.pluginReports("new", { [NAME]: 8 });
      await addPodFor("moved-back", "new");
      assert.equal(await scheduledBy("moved-back"), "plugin");
      assert.equal((await fleet.policy(metadata.name)).metadata.generation, 1);
    },
  );
});
