import assert from "node:assert/strict";
import { test } from "node:test";
import { container, DONGLE, GPU, ownedBy, requiring } from "../../harness/objects.ts";
import { seeded } from "../../harness/random.ts";
import { reasonOf } from "../../src/kubelet/refusal.ts";
import { slimNode } from "../../src/model/node.ts";
import { changesNoPlan } from "../../src/plan/index.ts";
import {
  dongles,
  later,
  NOW,
  pod,
  policy,
  rawNode,
  rebooted,
  reconcile,
  stamp,
  withStatus,
} from "../support/planning.ts";

const policies = [policy("p", { ...dongles(2), devicePlugins: [{ name: "*" }], gate: {} })];

function randomPod({ chance, pick, between }, name) {
  const requests = { cpu: pick([1, 1, 3, 6]), ...(chance(0.15) && { [pick([GPU, DONGLE])]: between(0, 2) }) };
  return pod(name, {
    second: between(-3, 0),
    containers: [container("main", requests, chance(0.1) ? { ports: [{ hostPort: 80 }] } : {})],
    nodeSelector: pick([
      {},
      {},
      { pool: "n" },
      { pool: "n" },
      { zone: "a" },
      { zone: "b" },
      { "kubevirt.io/schedulable": "true" },
    ]),
    affinity: chance(0.1) ? requiring({ matchExpressions: [{ key: "zone", operator: "Exists" }] }) : undefined,
    priority: chance(0.1) ? 2e9 : 0,
    tolerations: chance(0.5) ? [{ operator: "Exists" }] : [],
    metadata: {
      ...pick([{}, ownedBy("ReplicaSet", "web"), ownedBy("DaemonSet", "logs")]),
      ...(chance(0.1) && { deletionTimestamp: stamp(NOW) }),
      ...(chance(0.05) && { annotations: { "kubernetes.io/config.mirror": "x" } }),
    },
    status: pick([
      { phase: "Running" },
      { phase: "Running" },
      { phase: "Pending" },
      { phase: "Pending", startTime: stamp(NOW) },
    ]),
  });
}

function randomNode({ chance, pick }) {
  const labels = { pool: "n", zone: "a", "kubevirt.io/schedulable": "true" };
  const taints = chance(0.15) ? [{ key: "theirs", effect: "NoExecute" }] : [];
  const raw = rawNode({
    labels,
    taints,
    resources: { [GPU]: 2, pods: pick([3, 110, 110]) },
    ageSeconds: pick([1, 86_400]),
  });
  return chance(0.1) ? withStatus(raw, { conditions: [{ type: "DiskPressure", status: "True" }] }) : raw;
}

/** All that the controller writes, keeps or waits for. */
const outcomeOf = ({ patches, plan }) => ({
  ...plan,
  patches,
  atRisk: plan.atRisk.map(({ pod, cause, certainty }) => [pod.name, reasonOf(cause), certainty]),
});

test("a plan that is skipped for a pod would have changed nothing", () => {
  let skipped = 0;
  for (let seed = 0; seed < 800; seed++) {
    const random = seeded(seed);
    const others = random.some(0, 4, (index) => randomPod(random, `other-${index}`));
    const [before, after] = [0, 1].map(() => (random.chance(0.7) ? [randomPod(random, "it")] : []));
    const world = (pods) => later(100, { pods: [...others, ...pods] });
    const first = reconcile(randomNode(random), policies, world(before)).node;
    const { node, plan } = reconcile(random.chance(0.2) ? rebooted(first) : first, policies, world(before));
    if (before.length + after.length === 0 || !changesNoPlan(slimNode(node), others, [...before, ...after])) continue;
    skipped++;
    const [stale, fresh] = [before, after].map((pods) =>
      reconcile(node, policies, { ...world(pods), unusedLabels: plan.unusedLabels }),
    );
    assert.deepEqual(outcomeOf(fresh), outcomeOf(stale), `seed ${seed}`);
  }
  assert.ok(skipped > 50, `only ${skipped} plans were skipped`);
});
