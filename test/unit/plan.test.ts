import assert from "node:assert/strict";
import { test } from "node:test";
import { conditionIn, DONGLE, GATE, GPU, isGated, readyCondition, valueIn, values } from "../../harness/objects.ts";
import { Contests } from "../../src/controller/node/contests.ts";
import { NOW, patched, pod, policy, rawNode, reconcile, SECOND } from "../support/planning.ts";

const dongles = (quantity) => ({ advertise: [{ name: DONGLE, quantity }] });
const gpus = { devicePlugins: [{ name: GPU }] };
const later = (seconds, more = {}) => ({ now: NOW + seconds * SECOND, ...more });
const withStatus = (node, status) => patched(node, { status });
const rebooted = (node, bootID = "second") => withStatus(node, { nodeInfo: { bootID } });
const withReady = (node, status) => withStatus(node, { conditions: [readyCondition(status)] });
const settled = (options, ...policies) => reconcile(rawNode(options), policies).node;
const NOTHING = [undefined, undefined];

test("a node with the records of the first release is read whole, and needs no write", () => {
  const policies = [
    policy("gpu", { ...dongles(4), devicePlugins: [{ name: GPU, pruneAfterSeconds: 600 }], gate: {} }),
    policy("trial", { dryRun: true }),
  ];
  const annotations = {
    "restock.dev/advertised": "example.com/dongle,example.com/frozen",
    "restock.dev/plugins": "example.com/gpu",
    "restock.dev/boot": "first/machine-n/system-n",
    "restock.dev/state":
      '{"policies":[{"name":"gpu","advertised":["example.com/dongle"],"plugins":["example.com/gpu"],"gate":{"key":"restock.dev/not-ready","phase":"closed","since":"2026-06-01T11:59:50.000Z"}},{"name":"trial","advertised":["example.com/frozen"],"boot":"zeroth/machine-n/system-n"}],"bootedAt":"2026-06-01T11:59:50.000Z","awaited":{"names":["example.com/gpu"],"since":"2026-06-01T11:59:50.000Z"},"zeroSince":[{"name":"example.com/gpu","since":"2026-06-01T11:59:50.000Z"}]}',
  };
  const taints = [{ key: GATE, value: "restock", effect: "NoSchedule" }];
  const stored = withStatus(
    rawNode({ annotations, taints, resources: { [DONGLE]: 4, [GPU]: 0, "example.com/frozen": 1 } }),
    {
      conditions: [
        {
          type: "ExtendedResourcesReady",
          status: "False",
          reason: "ResourcesMissing",
          message: "example.com/gpu: 0 of 1 allocatable",
        },
      ],
    },
  );
  const { patches, plan } = reconcile(stored, policies);
  assert.deepEqual(patches, NOTHING);
  assert.deepEqual([plan.results[0].gate.timesOutAt, plan.wakeAt], [NOW + 890 * SECOND, NOW + 20 * SECOND]);
});

for (const [destination, spec, options, expected] of [
  ["waitFor is let go with its value", { waitFor: [{ name: DONGLE }] }, {}, "4/4"],
  ["devicePlugins loses restock's value", { devicePlugins: [{ name: DONGLE }] }, {}, "absent"],
  [
    "devicePlugins keeps a value that the kubelet wrote",
    { devicePlugins: [{ name: DONGLE }] },
    { resources: { [DONGLE]: 4 } },
    "4/4",
  ],
  [
    "devicePlugins on a new node is not zeroed under its pod",
    { devicePlugins: [{ name: DONGLE }] },
    { ageSeconds: 1 },
    "absent",
  ],
]) {
  test(`a name that moves to ${destination}`, () => {
    const { node } = reconcile(settled(options, policy("p", dongles(4))), [policy("p", spec)], {
      pods: [pod("user", { requests: { [DONGLE]: 1 } })],
    });
    assert.equal(valueIn(node, DONGLE), expected);
    assert.equal(node.metadata.annotations["restock.dev/advertised"], undefined);
  });
}

test("any part of the boot identity counts, and an empty part does not", () => {
  const policies = [policy("p", gpus)];
  const start = settled({ resources: { [GPU]: 2 } }, ...policies);
  for (const part of ["bootID", "machineID", "systemUUID"]) {
    const blank = reconcile(withStatus(start, { nodeInfo: { [part]: "" } }), policies);
    assert.deepEqual(blank.patches, NOTHING);
    assert.equal(
      valueIn(reconcile(withStatus(blank.node, { nodeInfo: { [part]: "new" } }), policies).node, GPU),
      "0/0",
    );
  }
});

test("an absent name is zeroed on a new node and at a new boot, and not on a running one", () => {
  const policies = [policy("p", gpus)];
  assert.equal(valueIn(settled({ ageSeconds: 599 }, ...policies), GPU), "0/0");
  const running = settled({ ageSeconds: 600 }, ...policies);
  assert.equal(valueIn(running, GPU), "absent");
  assert.equal(valueIn(reconcile(rebooted(running), policies).node, GPU), "0/0");
});

test("a frozen policy still strips for a boot that another policy has recorded", () => {
  const [other, live, dry] = [policy("other", dongles(1)), policy("p", gpus), policy("p", { ...gpus, dryRun: true })];
  const missed = reconcile(rebooted(settled({ resources: { [GPU]: 2 } }, other, live)), [other, dry]).node;
  assert.equal(valueIn(missed, GPU), "2/2");
  assert.equal(valueIn(reconcile(missed, [other, live]).node, GPU), "0/0");
});

test("of two minimums the larger holds, and a missing label holds the gate", () => {
  const minimums = [policy("a", { ...gpus, gate: {} }), policy("b", { devicePlugins: [{ name: GPU, minimum: 4 }] })];
  assert.ok(isGated(settled({ ageSeconds: 1, resources: { [GPU]: 2 } }, ...minimums)));
  assert.ok(
    isGated(
      settled(
        { ageSeconds: 1, resources: { [GPU]: 2 } },
        policy("a", { devicePlugins: [{ name: GPU, minimumFromLabel: "count" }], gate: {} }),
      ),
    ),
  );
});

test("a gate's time stands still while the node is down, starts afresh on its return, and runs while Ready is False", () => {
  const policies = [policy("p", { ...gpus, gate: { timeoutSeconds: 100 } })];
  const down = reconcile(withReady(settled({ ageSeconds: 1 }, ...policies), "Unknown"), policies, later(50)).node;
  assert.deepEqual(reconcile(down, policies, later(5000)).patches, NOTHING);
  const back = reconcile(withReady(down, "False"), policies, later(5000));
  assert.equal(back.plan.wakeAt, NOW + 5100 * SECOND);
  assert.ok(isGated(reconcile(back.node, policies, later(5099)).node));
  assert.ok(!isGated(reconcile(back.node, policies, later(5100)).node));
});

test("a shared key is closed while any policy holds it", () => {
  const policies = [
    policy("a", { ...gpus, gate: { timeoutSeconds: 10 } }),
    policy("b", { waitFor: [{ name: DONGLE }], gate: { timeoutSeconds: 20 } }),
  ];
  const first = reconcile(settled({ ageSeconds: 1 }, ...policies), policies, later(10)).node;
  assert.ok(isGated(first));
  assert.ok(!isGated(reconcile(withStatus(first, values({ [DONGLE]: 1 })), policies, later(11)).node));
});

test("a crash between the two writes is finished later, whichever way the gate was going", () => {
  const policies = [policy("p", { ...gpus, gate: { timeoutSeconds: 10 } })];
  const booted = rebooted(settled({ resources: { [GPU]: 2 } }, ...policies));
  const closed = reconcile(patched(booted, reconcile(booted, policies).patches[0]), policies, later(1)).node;
  assert.ok(isGated(closed));
  const halfOpen = patched(closed, reconcile(closed, policies, later(10)).patches[0]);
  assert.ok(!isGated(reconcile(halfOpen, policies, later(11)).node));
});

test("slices and pods that are not listed yet cause no write, as after a restart", () => {
  const policies = [policy("p", { draDrivers: [{ name: "d", minimum: 1 }], gate: {} })];
  for (const ageSeconds of [1, 86_400]) {
    assert.deepEqual(
      reconcile(settled({ ageSeconds }, ...policies), policies, { slices: "pending", pods: "pending" }).patches,
      NOTHING,
    );
  }
});

test("a taint keeps the fields that restock does not know", () => {
  const taints = [{ key: "theirs", effect: "NoSchedule", future: { nested: true } }];
  assert.deepEqual(settled({ ageSeconds: 1, taints }, policy("p", { ...gpus, gate: {} })).spec.taints[0], taints[0]);
});

test("a condition's time moves only with its status", () => {
  const policies = [policy("p", { devicePlugins: [{ name: GPU, minimum: 3 }] })];
  const timeOf = (node) => conditionIn(node, "ExtendedResourcesReady").lastTransitionTime;
  const still = reconcile(withStatus(settled({}, ...policies), values({ [GPU]: 1 })), policies, later(60)).node;
  assert.equal(timeOf(still), "2026-06-01T12:00:00Z");
  assert.equal(
    timeOf(reconcile(withStatus(still, values({ [GPU]: 3 })), policies, later(120)).node),
    "2026-06-01T12:02:00Z",
  );
});

test("StartedWithoutDevice is given once, 30 s into a boot, and only where restock itself had to strip", () => {
  const policies = [policy("p", gpus)];
  const pods = [pod("victim", { requests: { [GPU]: 1 } }), pod("bystander")];
  const told = ({ plan }) => plan.events.map(({ pod, reason }) => `${pod.name} ${reason}`);
  const start = settled({ resources: { [GPU]: 2 } }, ...policies);
  const stripped = reconcile(rebooted(start), policies, { pods }).node;
  assert.deepEqual(told(reconcile(stripped, policies, later(29, { pods }))), []);
  const due = reconcile(stripped, policies, later(30, { pods }));
  assert.deepEqual(told(due), ["victim StartedWithoutDevice"]);
  assert.deepEqual(told(reconcile(due.node, policies, later(31, { pods }))), []);

  const guarded = reconcile(withStatus(rebooted(start), values({ [GPU]: 0 })), policies, { pods }).node;
  assert.deepEqual(told(reconcile(guarded, policies, later(30, { pods }))), []);
  const recreated = settled({ ageSeconds: 0 }, ...policies);
  assert.deepEqual(told(reconcile(recreated, policies, later(30, { pods }))), []);
});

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

test("the fifth overwrite in a minute starts a backoff that doubles, and a quiet minute ends it", () => {
  const contests = new Contests();
  const holdAfterWriteAt = (second, written = "4") => {
    contests.wrote("n", DONGLE, written, second * SECOND);
    const { held, wakeAt } = contests.on("n", second * SECOND);
    return held.has(DONGLE) ? wakeAt / SECOND - second : 0;
  };
  assert.deepEqual(
    [0, 20, 40, 60, 80, 100, 120].map((second) => holdAfterWriteAt(second)),
    [0, 0, 0, 0, 0, 0, 0],
  );
  assert.deepEqual(
    [200, 201, 202, 203, 204, 205, 207, 211, 219, 235].map((second) => holdAfterWriteAt(second)),
    [0, 0, 0, 0, 0, 2, 4, 8, 16, 30],
  );
  assert.deepEqual(
    [294, 295].map((second) => contests.on("n", second * SECOND).subjects),
    [[DONGLE], []],
  );
});
