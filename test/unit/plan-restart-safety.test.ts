import assert from "node:assert/strict";
import { test } from "node:test";
import { conditionIn, DONGLE, GPU, isGated, valueIn } from "../../harness/objects.ts";
import {
  dongles,
  gpuPod,
  gpus,
  later,
  NOW,
  pod,
  policy,
  rawNode,
  rebooted,
  reconcile,
  SECOND,
  settled,
  shown,
  stamp,
  withReady,
  withStatus,
} from "../support/planning.ts";

test("a node that is down or starting is not judged", () => {
  const policies = [policy("p", { ...gpus, gate: {} })];
  const pods = [pod("doomed", { nodeSelector: { gone: "true" } })];
  const safety = (node) => conditionIn(reconcile(node, policies, { pods }).node, "KubeletRestartSafe")?.status;
  const warned = reconcile(rawNode({ resources: { [GPU]: 1 } }), policies, { pods }).node;
  assert.deepEqual([warned, withReady(warned, "Unknown"), rebooted(warned)].map(safety), [
    "False",
    "Unknown",
    "Unknown",
  ]);
});

const doomed = (count) =>
  Array.from({ length: count }, (_, index) => pod(`pod-${index}`, { second: index, nodeSelector: { gone: "true" } }));
const warned = ({ plan }) => plan.events.map(({ pod }) => pod.name);

test("each pod is warned once, however many are at risk and whichever of them go", () => {
  const policies = [policy("p")];
  const pods = doomed(16);
  const first = reconcile(rawNode(), policies, { pods: pods.slice(0, 15) });
  assert.equal(warned(first).length, 15);
  const fewer = reconcile(first.node, policies, { pods: pods.slice(1, 15) });
  assert.deepEqual(warned(fewer), []);
  assert.deepEqual(warned(reconcile(fewer.node, policies, { pods: pods.slice(1) })), ["pod-15"]);
});

for (const [how, gate, close] of [
  [
    "that whileRunning has closed",
    { whileRunning: { afterSeconds: 1 } },
    (node) => withStatus(node, { allocatable: { [GPU]: "0" } }),
  ],
  ["that is held", { timeoutSeconds: 1, onTimeout: "Hold" }, rebooted],
]) {
  test(`a node behind a gate ${how} is judged, and its pods are warned`, () => {
    const policies = [policy("p", { ...gpus, gate })];
    const lacking = reconcile(close(settled({ resources: { [GPU]: 2 } }, ...policies)), policies).node;
    const { node } = reconcile(lacking, policies, later(1));
    const result = reconcile(node, policies, later(2, { pods: doomed(1) }));
    assert.deepEqual(
      [isGated(node), safetyOf(result), warned(result), result.plan.atRisk.length],
      [true, "False PodsAtRisk", ["pod-0"], 1],
    );
  });
}

const safetyOf = ({ node }) => {
  const { status, reason } = conditionIn(node, "KubeletRestartSafe");
  return `${status} ${reason}`;
};

test("what depends on the plugin's speed makes the condition Unknown, and a sure loss False", () => {
  const waiting = (second) =>
    pod("starting", { requests: { [GPU]: 1 }, status: { phase: "Pending", startTime: stamp(NOW + second * SECOND) } });
  const exited = gpuPod("a", shown("main", 0, { state: "exited" }));
  assert.deepEqual(
    [[gpuPod("a", shown("main", 0))], [waiting(-59)], [waiting(-60)], [exited], [exited, ...doomed(1)]].map((pods) =>
      safetyOf(reconcile(rawNode({ resources: { [GPU]: 2 } }), [policy("p", gpus)], { pods })),
    ),
    [
      "True NoPodsAtRisk",
      "True NoPodsAtRisk",
      "Unknown PodsMayBeAtRisk",
      "Unknown PodsMayBeAtRisk",
      "False PodsAtRisk",
    ],
  );
});

test("an all-clear does not outlast a finding on a node that is down", () => {
  const policies = [policy("p")];
  const down = withReady(settled({}, ...policies), "Unknown");
  assert.deepEqual(
    [[], doomed(1)].map((pods) => safetyOf(reconcile(down, policies, { pods }))),
    ["True NoPodsAtRisk", "Unknown NotJudged"],
  );
});

test("a stale cache withdraws an all-clear, keeps a warning, and lowers nothing", () => {
  const blind = { pods: [], staleKinds: ["nodes"] };
  const safe = reconcile(settled({}, policy("p", dongles(4))), [policy("p", dongles(2))], blind);
  assert.deepEqual([safetyOf(safe), valueIn(safe.node, DONGLE)], ["Unknown CacheStale", "4/4"]);
  const unsafe = reconcile(rawNode(), [policy("p")], { pods: doomed(1) }).node;
  assert.equal(safetyOf(reconcile(unsafe, [policy("p")], blind)), "False PodsAtRisk");
});

for (const kubeletVersion of ["v1.34.3", "v1.36.0"]) {
  test(`on ${kubeletVersion}, a crash loop costs at most one write a minute, however long each run and with a device or not`, () => {
    const policies = [policy("p", gpus)];
    const witness = gpuPod("witness", shown("main", -99, { devices: [GPU] }));
    for (const [runSeconds, devices] of [1, 20, 35, 61, 125].flatMap((each) => [
      [each, [GPU]],
      [each, []],
    ])) {
      let node = reconcile(rawNode({ kubeletVersion, resources: { [GPU]: 2 } }), policies, { pods: [witness] }).node;
      const writes = [];
      const period = runSeconds + 10;
      for (let second = 0; second < 900; second += 1) {
        const restartCount = Math.floor(second / period);
        const state = second % period < runSeconds ? "running" : "backoff";
        const pods = [gpuPod("looper", shown("main", restartCount * period, { state, restartCount, devices }))];
        const result = reconcile(node, policies, later(second, { pods }));
        if (result.patches[0]) writes.push(second);
        node = result.node;
      }
      assert.ok(writes.length > 0 && writes.length <= 15, `runs of ${runSeconds} s: ${writes}`);
    }
  });
}

test("a plugin's name that a policy drops at 0/0 is still a plugin's, so its pod gets no warning", () => {
  const node = settled({ resources: { [GPU]: 0 } }, policy("p", gpus));
  const { plan } = reconcile(node, [policy("p")], { pods: [gpuPod("job", shown("main", -3600))] });
  assert.deepEqual([plan.atRisk, plan.events.filter((event) => event.pod)], [[], []]);
});
