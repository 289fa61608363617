import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { DONGLE, GATE, GPU, valueIn } from "../../harness/objects.ts";
import { readRecord, recordAnnotations } from "../../src/plan/record/schema.ts";
import {
  dongles,
  later,
  NOTHING,
  NOW,
  policy,
  rawNode,
  rebooted,
  reconcile,
  SECOND,
  settled,
  withStatus,
} from "../support/planning.ts";

test("a node with the records of the first release is read whole, and only its state is written anew, once", () => {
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
    rawNode({ annotations, taints, resources: { [DONGLE]: 4, [GPU]: 0, "example.com/frozen": 1 }, byHand: [DONGLE] }),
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
  assert.deepEqual(reconcile(stored, policies, { pods: "pending", isListingPods: true }).patches, NOTHING);
  const { patches, plan, node } = reconcile(stored, policies);
  assert.deepEqual(
    [patches[0].status, patches[1], Object.keys(plan.annotations)],
    [undefined, undefined, ["restock.dev/state"]],
  );
  const { awaited, ...kept } = JSON.parse(annotations["restock.dev/state"]);
  const exposed = [{ name: GPU, from: stored.metadata.creationTimestamp, seenAt: awaited.since }];
  kept.policies[0].values = [{ name: DONGLE, count: 4 }];
  assert.deepEqual(JSON.parse(plan.annotations["restock.dev/state"]), { ...kept, exposed });
  assert.deepEqual(reconcile(node, policies).patches, NOTHING);
  assert.deepEqual([plan.results[0].gate.timesOutAt, plan.wakeAt], [NOW + 890 * SECOND, NOW + 590 * SECOND]);
});

test("whatever record is read is written back whole, as the same text each time", () => {
  const time = fc.integer({ min: 0, max: 2 ** 41 }).map((at) => new Date(at).toISOString());
  const yes = fc.constant(true);
  const names = fc.subarray(["a.io/x", "a.io/y", "b.io/z"], { minLength: 1 });
  const some = (fields, ...requiredKeys) => fc.record(fields, { requiredKeys, noNullPrototype: true });
  const gate = some(
    {
      key: fc.constant(GATE),
      phase: fc.constantFrom("closed", "held", "expired", "open"),
      since: time,
      lackingSince: time,
      running: fc.constantFrom("closed", "over-budget", "reopened"),
    },
    "key",
    "phase",
  );
  const owner = (name) =>
    some(
      {
        name: fc.constant(name),
        advertised: names,
        plugins: names,
        gate,
        boot: fc.string(),
        values: fc.tuple(
          some({ name: fc.constant(DONGLE), count: fc.constantFrom(1, 2 ** 53), lowering: yes }, "name", "count"),
        ),
        kubeletWrote: names,
        supply: fc.tuple(
          some(
            { name: fc.constant("a.io/*"), count: fc.nat(), short: yes, zeroSince: time, lostAt: fc.tuple(time) },
            "name",
            "count",
          ),
        ),
        releaseAfterSeconds: fc.integer({ min: 1 }),
        lostAt: time,
        lostPolicy: yes,
        awaitedBy: fc.string(),
        rebooted: yes,
      },
      "name",
    );
  const stored = some(
    {
      policies: fc.tuple(owner("a"), owner("b")),
      bootedAt: time,
      awaited: some({ names, since: time, recreated: fc.constant(true) }, "names", "since"),
      zeroSince: fc.tuple(some({ name: fc.constant(GPU), since: time }, "name", "since")),
      warned: fc.subarray(["a/OutOfcpu", "b/NodeAffinity"], { minLength: 1 }),
      exposed: fc.tuple(
        some(
          { name: fc.constant(GPU), from: time, seenAt: time, wasZero: fc.constant(true), pluginAt: time },
          "name",
          "from",
          "seenAt",
        ),
      ),
      healthReported: some({ kubeletVersion: fc.string(), names, upgradedAt: time }, "kubeletVersion"),
      warnedWithoutDevice: fc.constant(["a/certain", "a/possible"]),
    },
    "policies",
  );
  const property = fc.property(stored, (state) => {
    const text = JSON.stringify(state);
    const record = readRecord({ annotations: { "restock.dev/state": text } });
    assert.equal(recordAnnotations(record, "boot")["restock.dev/state"], text);
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test("a part of the record that is not understood is dropped, and the rest is kept", () => {
  const state = {
    policies: [{ name: "p", advertised: ["cpu", DONGLE], gate: { key: "theirs", phase: "open" } }],
    bootedAt: "soon",
    zeroSince: 7,
    future: 1,
  };
  const record = readRecord({ annotations: { "restock.dev/state": JSON.stringify(state) } });
  assert.equal(
    recordAnnotations(record, "boot")["restock.dev/state"],
    `{"policies":[{"name":"p","advertised":["${DONGLE}"]}]}`,
  );
});

for (const dryRun of [false, true]) {
  for (const [phase, gpus, ageSeconds, onTimeout, isTainted] of [
    ["open", 2, undefined, "Open", false],
    ["closed", 0, 10, "Open", true],
    ["held", 0, 2000, "Hold", true],
    ["expired", 0, 2000, "Open", false],
  ]) {
    test(`the first release's record of ${dryRun ? "a frozen" : "a live"} policy whose gate is ${phase} is taken over with no value or taint changed`, () => {
      const gate = { key: GATE, phase, since: ageSeconds && new Date(NOW - ageSeconds * SECOND).toISOString() };
      const annotations = {
        "restock.dev/advertised": DONGLE,
        "restock.dev/plugins": GPU,
        "restock.dev/boot": "first/machine-n/system-n",
        "restock.dev/state": JSON.stringify({ policies: [{ name: "p", advertised: [DONGLE], plugins: [GPU], gate }] }),
      };
      const taints = isTainted ? [{ key: GATE, value: "restock", effect: "NoSchedule" }] : [];
      const stored = rawNode({ annotations, taints, resources: { [DONGLE]: 4, [GPU]: gpus } });
      const policies = [policy("p", { ...dongles(4), devicePlugins: [{ name: GPU }], gate: { onTimeout }, dryRun })];
      // The first release confirmed no plugin.
      const { plan, node } = reconcile(stored, policies, { confirmedPlugins: new Map() });
      assert.deepEqual([plan.changes, plan.taintChanges, plan.events], [[], [], []]);
      assert.deepEqual(Object.keys(plan.annotations), dryRun ? [] : ["restock.dev/state"]);
      assert.deepEqual(readRecord(node.metadata).policies[0].gate, readRecord(stored.metadata).policies[0].gate);
      assert.ok(plan.results[0].problems.every(({ reason }) => reason !== "WrongWriter"));
    });
  }
}

test("a thousand long names under a pattern are all stripped, and the record stays small", () => {
  const names = Array.from({ length: 1000 }, (_, index) => `akri.sh/${String(index).padStart(63, "x")}`);
  const policies = ["a", "b"].map((name) =>
    policy(name, { devicePlugins: [{ name: "akri.sh/*", minimum: 0, pruneAfterSeconds: 600 }] }),
  );
  const start = settled({ resources: Object.fromEntries(names.map((name) => [name, 1])) }, ...policies);
  let { node } = reconcile(rebooted(start), policies);
  assert.ok(names.every((name) => valueIn(node, name) === "0/0"));
  for (const each of [node, reconcile(node, []).node])
    assert.ok(JSON.stringify(each.metadata.annotations).length < 100_000);
  assert.deepEqual(reconcile(node, policies).patches, NOTHING);
  for (let round = 1; round <= 20; round++) ({ node } = reconcile(node, policies, later(600 * round)));
  assert.ok(names.every((name) => valueIn(node, name) === "absent"));
});
