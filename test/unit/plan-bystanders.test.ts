import assert from "node:assert/strict";
import { test } from "node:test";
import { STAND_IN } from "../../harness/kubelet/stand-in.ts";
import { container, DONGLE, GPU, ownedBy, requiring, values } from "../../harness/objects.ts";
import { seeded } from "../../harness/random.ts";
import { reasonOf } from "../../src/kubelet/refusal.ts";
import { slimNode } from "../../src/model/node.ts";
import { changesNoPlan, LABELS_IN_USE, labelsUsedBy } from "../../src/plan/index.ts";
import {
  dongles,
  gpuPod,
  later,
  NOTHING,
  NOW,
  patched,
  pod,
  policy,
  rawNode,
  rebooted,
  reconcile,
  SECOND,
  settled,
  shown,
  stamp,
  withStatus,
} from "../support/planning.ts";

const policiesWith = (count, more) => [policy("p", { ...dongles(count), devicePlugins: [{ name: "*" }], ...more })];

/** A function that gives a random version of one pod. The rarer kinds of pod come with a chance of `odd`. */
function randomPod({ chance, pick, between }, name, created, { odd, listsDevices }) {
  const resource = chance(0.6) && (chance(odd) ? "example.com/absent" : pick([GPU, GPU, DONGLE]));
  const requests = { cpu: chance(odd) ? 6 : 1, ...(resource && { [resource]: chance(odd) ? between(0, 3) : 1 }) };
  const spec = {
    second: created,
    containers: [container("main", requests, chance(odd) ? { ports: [{ hostPort: 80 }] } : {})],
    nodeSelector: chance(odd)
      ? pick([{ zone: "b" }, { "kubevirt.io/schedulable": "true" }])
      : pick([{}, { pool: "n" }, { zone: "a" }]),
    affinity: chance(odd) ? requiring({ matchExpressions: [{ key: "zone", operator: "Exists" }] }) : undefined,
    priority: chance(odd) ? 2e9 : 0,
    tolerations: chance(0.5) ? [{ operator: "Exists" }] : [],
  };
  const metadata = {
    ...(chance(odd) ? ownedBy("DaemonSet", "logs") : pick([{}, ownedBy("ReplicaSet", "web")])),
    ...(chance(odd / 2) && { annotations: { "kubernetes.io/config.mirror": "x" } }),
  };
  return (second) => {
    const devices = resource === GPU && listsDevices !== chance(2 * odd) ? [GPU] : [];
    const state = chance(odd) ? pick(["exited", "backoff"]) : "running";
    const containerStatuses = [shown("main", second - between(0, 2), { state, devices, restartCount: +chance(odd) })];
    const startTime = stamp(NOW + second * SECOND);
    const running = { phase: "Running", startTime, containerStatuses };
    return pod(name, {
      ...spec,
      metadata: { ...metadata, ...(chance(0.15) && { deletionTimestamp: startTime }) },
      status: pick([running, running, running, { phase: "Pending" }, { phase: "Pending", startTime }]),
    });
  };
}

function randomNode({ chance, pick }) {
  const raw = rawNode({
    labels: { pool: "n", zone: "a", "kubevirt.io/schedulable": "true" },
    taints: chance(0.1) ? [{ key: "theirs", effect: "NoExecute" }] : [],
    resources: { [GPU]: 3, pods: chance(0.15) ? 3 : 110 },
    ageSeconds: pick([1, 86_400]),
  });
  return chance(0.1) ? withStatus(raw, { conditions: [{ type: "DiskPressure", status: "True" }] }) : raw;
}

/** Something that happens to the node. */
function randomMishap({ pick }, now) {
  const bootID = `boot-${now}`;
  const lostDevices = ["a", "b", "c"].map((name) => ({ namespace: "default", name, resource: GPU }));
  const report = JSON.stringify({ bootID, registered: [GPU], lostDevices, leftAt: stamp(now) });
  const counts = values(pick([{ [GPU]: 0 }, { [GPU]: 3 }, { [GPU]: 3, [STAND_IN]: pick([0, 1]) }]));
  return pick([
    (node) => rebooted(node, bootID),
    (node) => patched(rebooted(node, bootID), { metadata: { annotations: { [STAND_IN]: report } } }),
    (node) => withStatus(node, { nodeInfo: { kubeletVersion: "v1.35.0" } }),
    (node) => withStatus(node, counts),
  ]);
}

/** Plans as the controller does: again until that is final, and at each deadline. */
function controllerOf(node) {
  const self = {
    node,
    plan: {},
    run(world) {
      const { plan, node } = reconcile(self.node, world.policies, { ...world, unusedLabels: self.plan.unusedLabels });
      Object.assign(self, { plan, node });
    },
    waitUntil(world, now) {
      while (self.plan.wakeAt <= now) self.run({ ...world, now: self.plan.wakeAt });
    },
  };
  return self;
}

/** All that the controller writes or keeps. The deadline and the labels' clocks are held apart. */
const outcomeOf = ({ patches, plan: { wakeAt, unusedLabels, ...plan } }) => ({
  ...plan,
  patches,
  atRisk: plan.atRisk.map(({ pod, cause, certainty }) => [pod.name, reasonOf(cause), certainty]),
});

/** Plays one history to a controller that skips plans, and to one that skips none. It gives the skipped pods. */
function play(seed) {
  const random = seeded(seed);
  const { chance, pick } = random;
  const kind = { odd: pick([0, 0.05, 0.15]), listsDevices: chance(0.5) };
  const [lazy, eager] = Array(2).fill(randomNode(random)).map(controllerOf);
  const [makers, pods, skipped] = [new Map(), new Map(), []];
  let world = { policies: policiesWith(3, pick([{}, { gate: {} }])), pods: [], now: NOW };
  const planBoth = (change = (node) => node) => {
    for (const each of [lazy, eager]) Object.assign(each, { node: change(each.node) }).run(world);
  };
  planBoth();
  for (let step = 0; step < 40; step++) {
    const now = world.now + pick([1, 1, 5, 40, 250]) * SECOND;
    for (const each of [lazy, eager]) each.waitUntil(world, now);
    world = { ...world, now };
    if (chance(0.12)) {
      if (chance(0.3)) world.policies = policiesWith(pick([1, 3]), { dryRun: chance(0.2) });
      else planBoth(randomMishap(random, now));
      planBoth(chance(0.7) ? (node) => withStatus(node, values({ [GPU]: 3 })) : undefined);
      // As for any other change of the node.
      planBoth();
      continue;
    }

    const [name, second] = [pick(["a", "b", "c"]), (now - NOW) / SECOND];
    const before = pods.get(name);
    if (!before) makers.set(name, randomPod(random, name, second - (chance(0.2) ? 300 : 0), kind));
    const after = before && chance(0.5) ? undefined : makers.get(name)(second);
    pods.delete(name);
    const [others, versions, old] = [[...pods.values()], [before, after].filter(Boolean), world];
    if (after) pods.set(name, after);
    world = { ...world, pods: [...pods.values()] };

    const node = slimNode(lazy.node);
    const isSkipped = changesNoPlan(node, others, versions, lazy.plan);
    for (const { plan } of [lazy, eager]) plan.unusedLabels &&= labelsUsedBy(versions, node, plan.unusedLabels, now);
    const where = `seed ${seed}, step ${step}`;
    if (isSkipped) {
      const [stale, fresh] = [old, world].map((each) =>
        reconcile(lazy.node, each.policies, { ...each, unusedLabels: lazy.plan.unusedLabels }),
      );
      assert.deepEqual(outcomeOf(fresh), outcomeOf(stale), where);
      assert.ok((lazy.plan.wakeAt ?? Infinity) <= (fresh.plan.wakeAt ?? Infinity), `${where}: a deadline is missed`);
      skipped.push(versions[0]);
    } else lazy.run(world);
    eager.run(world);
    const [ours, theirs] = [lazy, eager].map(({ node }) => node.metadata.annotations[LABELS_IN_USE]);
    assert.equal(ours, theirs, `${where}: the labels in use differ`);
  }
  return skipped;
}

test("a plan that is skipped for a pod would have changed nothing, and no deadline comes later", () => {
  const skipped = Array.from({ length: Math.max(80, (process.env.RUNS ?? 0) / 15) }, (_, seed) => play(seed)).flat();
  const kinds = {
    plain: ({ containers }) => containers.length === 0,
    "with a plugin's device": ({ requests }) => requests.has(GPU),
    "with a listed device": ({ containers }) => containers.some(({ devices }) => devices.length > 0),
    "with an advertised resource": ({ requests }) => requests.has(DONGLE),
  };
  for (const [kind, is] of Object.entries(kinds))
    assert.ok(skipped.filter(is).length > 20, `only ${skipped.filter(is).length} plans were skipped for a pod ${kind}`);
});

const [all, pruning] = [policiesWith(3), [policy("p", { devicePlugins: [{ name: GPU, pruneAfterSeconds: 600 }] })]];
const counting = (count) => (node) => withStatus(node, values({ [GPU]: count }));
const holding = (name, second, status) => gpuPod(name, shown("main", second, status), { second });
const withDongle = (name) => pod(name, { second: 1, requests: { [DONGLE]: 1 } });
const listed = { devices: [GPU] };

// Too rare for a random history. Each has the policies, the pods that stay, the pod that goes, and what happened before.
// biome-ignore format: a table
for (const [name, policies, others, leaving, steps] of [
  ["takes the share of a pod that may lack its device", all, [holding("early", 0)], holding("it", 70), [[0, rebooted], [60, counting(3)], [100]]],
  ["shows that an older pod has no device listed", all, [holding("older", 90)], holding("it", 95, listed), [[100]]],
  ["holds up a value that is to shrink", policiesWith(1), [withDongle("other")], withDongle("it"), [[100]]],
  ["holds up the pruning of its resource", pruning, [], pod("it", { requests: { [GPU]: 1 }, status: {} }), [[-600, counting(0)], [100]]],
  ["has only just left a crash loop", all, [], holding("it", 95, { restartCount: 1 }), [[90, undefined, holding("it", 80, { state: "backoff" })], [100]]],
])
  test(`a node is planned for a pod that ${name}`, () => {
    const controller = controllerOf(settled({ resources: { [GPU]: 3 }, kubeletVersion: "v1.36.0" }, ...policies));
    for (const [second, change = (node) => node, version = leaving] of [...steps, [100]]) {
      controller.node = change(controller.node);
      controller.run(later(second, { policies, pods: [...others, version] }));
    }
    const { node, plan } = controller;
    assert.notDeepEqual(reconcile(node, policies, later(100, { pods: others })).patches, NOTHING);
    assert.equal(changesNoPlan(slimNode(node), others, [leaving], plan), false);
  });
