import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { DONGLE, GATE, GPU } from "../../harness/objects.ts";
import { readRecord, recordAnnotations } from "../../src/plan/state/record.ts";
import { dongles, NOTHING, NOW, policy, rawNode, reconcile, SECOND, withStatus } from "../support/planning.ts";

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
  const { patches, plan, node } = reconcile(stored, policies);
  assert.deepEqual(
    [patches[0].status, patches[1], Object.keys(plan.annotations)],
    [undefined, undefined, ["restock.dev/state"]],
  );
  const { awaited, ...kept } = JSON.parse(annotations["restock.dev/state"]);
  const exposed = [{ name: GPU, from: stored.metadata.creationTimestamp, seenAt: awaited.since }];
  assert.deepEqual(JSON.parse(plan.annotations["restock.dev/state"]), { ...kept, exposed });
  assert.deepEqual(reconcile(node, policies).patches, NOTHING);
  assert.deepEqual([plan.results[0].gate.timesOutAt, plan.wakeAt], [NOW + 890 * SECOND, NOW + 590 * SECOND]);
});

test("whatever record is read is written back whole, as the same text each time", () => {
  const time = fc.integer({ min: 0, max: 2 ** 41 }).map((at) => new Date(at).toISOString());
  const names = fc.subarray(["a.io/x", "a.io/y", "b.io/z"], { minLength: 1 });
  const some = (fields, ...requiredKeys) => fc.record(fields, { requiredKeys, noNullPrototype: true });
  const gate = some(
    { key: fc.constant(GATE), phase: fc.constantFrom("closed", "held", "expired", "open"), since: time },
    "key",
    "phase",
  );
  const owner = (name) =>
    some({ name: fc.constant(name), advertised: names, plugins: names, gate, boot: fc.string() }, "name");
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
