import assert from "node:assert/strict";
import { test } from "node:test";
import { parseAllDocuments } from "yaml";
import { DONGLE, GATE, policyObject } from "../../harness/objects.ts";
import { restock } from "../../harness/operator.ts";
import { seeded } from "../../harness/random.ts";
import { exportFor } from "../../src/cli/commands/export/query.ts";
import { clusterAutoscaler } from "../../src/cli/commands/export/query-cluster-autoscaler.ts";
import { karpenter } from "../../src/cli/commands/export/query-karpenter.ts";
import { matchesAll } from "../../src/model/selector.ts";
import { dongles, policy, rawNode, readPolicy, reconcile } from "../support/planning.ts";

const run = (autoscaler, policies, draNames = new Map()) => {
  const { documents, ...rest } = exportFor(autoscaler, policies, draNames);
  return { bodies: documents.map(({ body }) => body), ...rest };
};
const selecting = (...matchExpressions) => ({ nodeSelector: { matchExpressions } });
const is = (key, ...values) => ({ key, operator: "In", values });
const not = (key, ...values) => ({ key, operator: "NotIn", values });
const pool = (labels, requirements = []) => ({ spec: { template: { metadata: { labels }, spec: { requirements } } } });
const MODE = "kubernetes.azure.com/mode";
const STARTUP_KEY = "startup-taint.cluster-autoscaler.kubernetes.io/restock";

test("export prints what it can, names the rest on stderr, and then exits 1", async () => {
  const exported = (spec, ...args) =>
    restock(undefined, ["export", ...args, "-f", "-"], { input: JSON.stringify(policyObject("no", spec)) });
  const scratch = { name: "example.com/scratch", quantity: "1.5Gi" };
  const [whole, part, unknown] = await Promise.all([
    exported({ advertise: [scratch], gate: {} }, "karpenter"),
    exported({ advertise: [scratch, { name: DONGLE, fromLabel: "dongles" }] }, "cluster-autoscaler", "--provider=aws"),
    exported({}, "cluster-autoscaler", "--provider=openstack"),
  ]);
  assert.deepEqual([whole.code, part.code, unknown.code], [0, 1, 2]);
  assert.deepEqual(
    parseAllDocuments(whole.stdout, { version: "1.1" }).map((each) => each.toJS()),
    [
      {
        apiVersion: "karpenter.sh/v1alpha1",
        kind: "NodeOverlay",
        metadata: { name: "restock-no", labels: { "app.kubernetes.io/managed-by": "restock" } },
        spec: { weight: 1, requirements: [is("pool", "no")], capacity: { "example.com/scratch": "1536Mi" } },
      },
    ],
  );
  assert.match(
    whole.stderr,
    /sees pool only in a NodePool's.*\n.*restock.dev\/not-ready:NoSchedule under startupTaints/,
  );
  assert.match(part.stdout, /resources\/example.com\/scratch: "1536Mi"/);
  assert.equal(part.stderr, `cannot export ${DONGLE} of the policy no: its value comes from the label dongles\n`);
  assert.match(unknown.stderr, /aws, azure, gce, cluster-api/);
});

for (const [what, selector, pools, why] of [
  ["an instance type", [not("node.kubernetes.io/instance-type", "m5.large")], []],
  ["a provider's instance label", [is("karpenter.k8s.aws/instance-family", "p4d")], [pool({})]],
  ["a NodePool's name", [is("karpenter.sh/nodepool", "gpu")], []],
  ["the lack of a NodePool's label", [not("team", "a")], [pool({ team: "b" })]],
  [
    "a labeller's label that a NodePool sets",
    [is("nvidia.com/mig.config", "a")],
    [pool({ "nvidia.com/mig.config": "a" })],
  ],
  ["a zone", [is("topology.kubernetes.io/zone", "a")], [], /whatever that label's value/],
  ["a capacity type", [is("karpenter.sh/capacity-type", "spot")], [], /whatever that label's value/],
  ["a tenancy", [is("karpenter.k8s.aws/instance-tenancy", "default")], [], /whatever that label's value/],
  ...[
    "karpenter.azure.com/sku-storage-ultra-ssd",
    "karpenter.azure.com/placement-scope",
    "kubernetes.azure.com/scalesetpriority",
    "kubernetes.azure.com/priority",
    "kubernetes.azure.com/mode",
  ].flatMap((key) => [
    [key, [is(key, "a")], [], /whatever that label's value/],
    [`${key}, which only some NodePools fix,`, [is(key, "a")], [pool({ [key]: "a" }), pool({})], /whatever/],
  ]),
  ["a mode that every NodePool fixes", [is(MODE, "user")], [pool({ [MODE]: "user" }), pool({ [MODE]: "system" })]],
  ...[
    "karpenter.azure.com/sku-hyperv-generation",
    "karpenter.azure.com/sku-yet-to-come",
    "karpenter.k8s.aws/instance-yet-to-come",
    "kubernetes.azure.com/agentpool",
    "agentpool",
  ].map((key) => [key, [is(key, "a")], [], /may not use/]),
  ...["karpenter.azure.com/sku-gpu-count", "kubernetes.azure.com/sku-cpu"].map((key) => [
    key,
    [is(key, "4")],
    [pool({})],
  ]),
  ["a label that only Azure reserves, and a NodePool has", [is("accelerator", "a")], [pool({ accelerator: "a" })]],
  ["a reserved label", [is("karpenter.sh/initialized", "true")], [], /may not use/],
  ["a host", [not("kubernetes.io/hostname", "a")], [], /only once it runs/],
  ["a discovered feature", [is("feature.node.kubernetes.io/pci-10de.present", "true")], [], /only once it runs/],
  ["a label that no NodePool has", [is("team", "a")], [pool({ pool: "a" })], /no NodePool has team/],
  [
    "a label that Karpenter picks",
    [is("team", "a")],
    [pool({ team: "a" }), pool({}, [is("team", "a")])],
    /requirements/,
  ],
  ["the lack of an unknown label", [not("team", "a")], [], /matches nodes without team/],
  ["Exists with NotIn", [{ key: "team", operator: "Exists" }, not("team", "a")], [pool({ team: "b" })], /NotIn alone/],
  ["a contradiction", [is("team", "a"), is("team", "b")], [], /no node can match/],
])
  test(`a selector on ${what} is ${why ? "not " : ""}given to Karpenter`, () => {
    const { bodies, untranslated } = run(karpenter(pools), [policy("p", { ...selecting(...selector), ...dongles(4) })]);
    assert.deepEqual(
      bodies.map(({ spec }) => spec.requirements),
      why ? [] : [selector],
    );
    assert.match(untranslated.join(), why ?? /^$/);
  });

test("a name that Karpenter would refuse or DRA serves is left out, and so is a policy that is not live", () => {
  const advertise = [DONGLE, "vpc.amazonaws.com/efa", "example.com/dra"].map((name) => ({ name, quantity: 1 }));
  const { bodies, untranslated, advice } = run(
    karpenter([]),
    [
      policy("p", { advertise }),
      policy("dry", { ...dongles(9), priority: 1, dryRun: true }),
      readPolicy({ metadata: { name: "broken" }, spec: {} }),
    ],
    new Map([["example.com/dra", { kind: "any" }]]),
  );
  assert.deepEqual(
    bodies.map(({ spec }) => spec.capacity),
    [{ [DONGLE]: "1" }],
  );
  assert.match(
    untranslated.join("\n"),
    /^the policy broken.*\nvpc.amazonaws.com\/efa.*\nexample.com\/dra.*DeviceClass[^\n]*$/,
  );
  assert.match(advice[0], /dry is in dryRun/);
});

test("the heaviest overlay gives each name the value that restock writes, and none promises what restock does not", () => {
  const NAMES = ["example.com/a", "example.com/b"];
  const LABELS = ["x", "y", "z"].flatMap((pool) => ["x", "y"].map((team) => ({ pool, team, count: "77" })));
  const tally = { whole: 0, part: 0 };
  for (let seed = 0; seed < 120; seed++) {
    const { some, pick, between, chance } = seeded(seed);
    const policies = some(1, 5, (index) => {
      const names = NAMES.filter(() => chance(0.7));
      const source = () => (chance(0.1) ? { fromLabel: "count" } : { quantity: index + 1 });
      return policy(`${pick(["a", "m", "z"])}${index}`, {
        ...selecting(...some(1, 2, () => pick([is, not])(pick(["pool", "team"]), pick(["x", "y"])))),
        priority: pick([-(2 ** 31), 0, 0, between(1, 3), 2 ** 31 - 1]),
        ...(chance(0.1)
          ? { devicePlugins: names.map((name) => ({ name })) }
          : { advertise: names.map((name) => ({ name, ...source() })) }),
      });
    });
    const { bodies, untranslated } = run(karpenter(LABELS.map((labels) => pool(labels))), policies);
    const overlays = bodies.map(({ spec }) => spec).sort((a, b) => b.weight - a.weight);
    assert.equal(new Set(overlays.map(({ weight }) => weight)).size, overlays.length);
    assert.ok(overlays.every(({ weight }) => weight >= 1 && weight <= 10_000));
    tally[untranslated.length > 0 ? "part" : "whole"]++;
    for (const labels of LABELS) {
      const { capacity } = reconcile(rawNode({ labels }), policies).node.status;
      for (const name of NAMES) {
        const promised = overlays.find((each) => matchesAll(each.requirements, labels) && each.capacity[name])
          ?.capacity[name];
        if (promised || untranslated.length === 0) assert.equal(promised, capacity[name], `seed ${seed}`);
      }
    }
  }
  assert.ok(tally.whole > 20 && tally.part > 20, JSON.stringify(tally));
});

const SLOTS = {
  advertise: [{ name: "example.com/slots", quantity: "2Mi" }],
  gate: { taintKey: STARTUP_KEY },
};

for (const [provider, expected] of Object.entries({
  aws: {
    tags: {
      "k8s.io/cluster-autoscaler/node-template/resources/example.com/slots": "2Mi",
    },
  },
  azure: {
    tags: {
      "k8s.io_cluster-autoscaler_node-template_resources_example.com_slots": "2Mi",
    },
  },
  gce: {
    autoscalerEnvVars: { extended_resources: "example.com/slots=2Mi" },
  },
  "cluster-api": {
    annotations: {
      "capacity.cluster-autoscaler.kubernetes.io/gpu-type": "example.com/slots",
      "capacity.cluster-autoscaler.kubernetes.io/gpu-count": "2097152",
    },
  },
}))
  test(`the node template is spelt as the ${provider} provider reads it, and has no gate's taint`, () => {
    const { bodies, untranslated } = run(clusterAutoscaler(provider), [policy("p", SLOTS)]);
    assert.deepEqual([bodies, untranslated], [[{ policy: "p", nodeSelector: "pool=n", ...expected }], []]);
  });

const two = { advertise: ["a", "b"].map((name) => ({ name: `example.com/${name}`, quantity: 1 })) };
const long = `${"a".repeat(60)}.com/${"b".repeat(30)}`;

for (const [provider, what, spec, why] of [
  ["azure", "an underscore", { advertise: [{ name: "intel.com/sriov_vf", quantity: 1 }] }, /as a slash/],
  ["aws", "a long name", { advertise: [{ name: long, quantity: 1 }] }, /128 characters/],
  ["cluster-api", "two resources", two, /example.com\/a.*status.capacity,example.com\/b/],
  ["gce", "an expression", { advertise: [{ name: DONGLE, expression: "4" }] }, /an expression/],
  ["gce", "a host", { ...selecting(is("kubernetes.io/hostname", "a")), ...SLOTS }, /^the selector/],
])
  test(`for ${provider} it makes no guess at ${what}`, () => {
    const { bodies, untranslated } = run(clusterAutoscaler(provider), [policy("p", spec)]);
    assert.deepEqual(bodies, []);
    assert.match(untranslated.join(), why);
  });

test("templates come strongest first, and a policy that only has a gate needs none, whatever it selects on", () => {
  const { bodies, untranslated } = run(clusterAutoscaler("gce"), [
    policy("a", { ...selecting(is("nvidia.com/gpu.present", "true")), gate: { taintKey: STARTUP_KEY } }),
    policy("b", SLOTS),
    policy("c", { ...two, priority: 1 }),
  ]);
  assert.deepEqual([bodies.map((body) => body.policy), untranslated], [["c", "b"], []]);
  assert.deepEqual(bodies[0].autoscalerEnvVars, { extended_resources: "example.com/a=1,example.com/b=1" });
});

test("a gate's key that cluster-autoscaler would not know is named, with exit 1, unless it has been given that key", async () => {
  const exported = (...args) =>
    restock(undefined, ["export", "cluster-autoscaler", "--provider=aws", "-f", "-", ...args], {
      input: JSON.stringify(policyObject("p", { ...dongles(4), gate: {} })),
    });
  const [unknown, known] = await Promise.all([exported(), exported(`--startup-taint=${GATE}`)]);
  assert.deepEqual([unknown.code, known.code, known.stderr], [1, 0, ""]);
  assert.match(
    unknown.stderr,
    /^cannot export the gate of the policy p: .*restock.dev\/not-ready for a permanent taint/,
  );
  assert.equal(unknown.stdout, known.stdout);
  assert.match(known.stdout, /resources\/example.com\/dongle/);
  assert.doesNotMatch(known.stdout, /taint/);
});
