import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { GPU, policyObject } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { becomes } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, fleet } = await testCluster();

test("a gate opens when the condition that it waits for turns, and plan sees that in a file of nodes too", async (t) => {
  await operatorFor(t, cluster);
  const spec = { nodeConditions: [{ type: "DriverReady" }], gate: {} };
  const driverIs = (status) => fleet.someoneWrites("driver", { conditions: [{ type: "DriverReady", status }] });
  await fleet.addNode("driver");
  await fleet.addPolicy("driver", spec);
  await becomes(() => fleet.gated("driver"), true);
  await driverIs("False");
  const message = "DriverReady: the condition is False, and must be True";
  await fleet.statusOf("driver", ({ problems }) => problems[0].message === message);

  const dump = join(cluster.folder, "nodes.yaml");
  writeFileSync(dump, await cluster.mustKubectl(["get", "nodes", "-o", "yaml", "--show-managed-fields"]));
  const input = JSON.stringify(policyObject("driver", spec));
  assert.match((await restock(undefined, ["plan", "-f", "-", "--nodes", dump], { input })).stdout, RegExp(message));

  await driverIs("True");
  await becomes(() => fleet.gated("driver"), false);
});

test("a broken minimumExpression stalls its policy until it is corrected", async (t) => {
  await operatorFor(t, cluster);
  const least = (minimumExpression) => ({ devicePlugins: [{ name: GPU, minimumExpression }] });
  await fleet.addNode("least", { resources: { [GPU]: 4 } });
  await fleet.addPolicy("least", least("node.cpu / 2"));
  const { stalled } = await fleet.statusOf("least");
  assert.equal(stalled.reason, "InvalidExpression");
  assert.match(stalled.message, /node has no field "cpu"/);
  await fleet.editPolicy("least", least("node.capacity['cpu'] / 2"));
  await fleet.statusOf("least", ({ readyNodes, stalled }) => readyNodes === 1 && stalled === undefined);
});

test("the NVIDIA example finds a node with two of eight cards split ready, until one MIG device fails", async (t) => {
  await operatorFor(t, cluster);
  const MIG = "nvidia.com/mig-2g.20gb";
  const labels = { pool: "gpu", "nvidia.com/gpu.count": "8" };
  await fleet.addNode("split", { labels });
  await fleet.pluginReports("split", { "nvidia.com/gpu": 6, [MIG]: 6 });
  await cluster.mustKubectl(["apply", "-f", "examples/nvidia-gpus.yaml"]);
  await fleet.statusOf("nvidia-gpus", ({ readyNodes, problems }) => readyNodes === 1 && problems.length === 0);
  assert.equal(await fleet.gated("split"), false);

  await fleet.kubeletWrites("split", { allocatable: { [MIG]: "5" } });
  const { resource, message } = await fleet.problemOf("nvidia-gpus", "ResourceMissing");
  assert.deepEqual([resource, message], [MIG, `${MIG}: 5 of 6 healthy`]);
});
