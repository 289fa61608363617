import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { GPU, ownedBy, valueIn, values } from "../../harness/objects.ts";
import { confirmedPluginsOf } from "../../src/api/policy.ts";
import { preflight } from "../../src/cli/commands/preflight/query.ts";
import { notProbed, probe } from "../../src/cli/commands/probe/query.ts";
import { KUBELETS_OWN_NAMES, VIRTUAL_KUBELET_LABELS, VIRTUAL_KUBELET_TAINT } from "../../src/model/kubelet-names.ts";
import {
  gpus,
  inputFor,
  later,
  NOTHING,
  patched,
  pod,
  policy,
  rawNode,
  reasonsIn,
  rebooted,
  reconcile,
  settled,
  withReady,
  withStatus,
} from "../support/planning.ts";

const CORES = "management.workload.openshift.io/cores";
const SHARED_CPUS = "workload.openshift.io/enable-shared-cpus";
const VIRTUAL = [
  { labels: { pool: "n", type: "virtual-kubelet" } },
  { labels: { pool: "n", "liqo.io/type": "virtual-node" } },
  { taints: [{ key: "virtual-kubelet.io/provider", value: "azure", effect: "NoSchedule" }] },
];
/** Each name that is no plugin's, and the options of a node that has it. */
const CASES = [[CORES, {}], [SHARED_CPUS, {}], ...VIRTUAL.map((options) => [GPU, options])];

const listing = (name, entry = {}) => policy("p", { devicePlugins: [{ name, ...entry }] });
const patternFor = (name) => name.replace(/\/.*/, "/*");
const guarded = (node) => node.metadata.annotations["restock.dev/plugins"];

test("a name that the kubelet reports by itself is never stripped, confirmed or listed for the guard", () => {
  for (const [name, options] of CASES) {
    for (const declared of [name, patternFor(name)]) {
      const policies = [listing(declared)];
      const start = settled({ ...options, resources: { [name]: 8 } }, ...policies);
      for (const raw of [start, rebooted(start), withReady(start, "Unknown")]) {
        const { node, plan } = reconcile(raw, policies);
        assert.deepEqual(
          [valueIn(node, name), guarded(node), plan.results[0].sighting.reported],
          ["8/8", undefined, []],
        );
      }
      assert.deepEqual(reasonsIn(reconcile(start, policies)), ["WrongWriter"], declared);
      assert.deepEqual(reconcile(start, policies).patches, NOTHING);
    }
  }
});

test("such a name is not written on a new Node, and not pruned", () => {
  for (const [name, options] of CASES) {
    const policies = [listing(name, { pruneAfterSeconds: 60 })];
    assert.equal(valueIn(settled({ ...options, ageSeconds: 1 }, ...policies), name), "absent");
    const zero = settled({ ...options, resources: { [name]: 0 } }, ...policies);
    assert.equal(valueIn(reconcile(zero, policies, later(3600)).node, name), "0/0");
  }
});

test("such a name leaves an earlier release's record, whether its policy is live, frozen or gone", () => {
  const names = [GPU, CORES];
  const spec = { devicePlugins: names.map((name) => ({ name })), releaseAfterSeconds: 3600 };
  const annotations = {
    "restock.dev/plugins": names.join(),
    "restock.dev/boot": "first/machine-n/system-n",
    "restock.dev/state": JSON.stringify({ policies: [{ name: "p", plugins: names, releaseAfterSeconds: 3600 }] }),
  };
  const recorded = rebooted(rawNode({ annotations, resources: { [GPU]: 2, [CORES]: 8 } }));
  for (const policies of [[policy("p", spec)], [policy("p", { ...spec, dryRun: true })], []]) {
    const { node } = reconcile(recorded, policies);
    assert.deepEqual([valueIn(node, CORES), guarded(node)], ["8/8", GPU]);
    const virtual = reconcile(patched(recorded, { metadata: VIRTUAL[0] }), policies).node;
    assert.deepEqual([valueIn(virtual, GPU), guarded(virtual)], ["2/2", undefined]);
  }
  assert.deepEqual(confirmedPluginsOf(policy("p", spec), names, []), [GPU]);
});

test("a virtual kubelet contradicts a policy only over a name that it has", () => {
  const policies = [listing(GPU, { minimum: 0 })];
  const node = settled(VIRTUAL[0], ...policies);
  assert.deepEqual(reasonsIn(reconcile(node, policies)), []);
  assert.deepEqual(reasonsIn(reconcile(withStatus(node, values({ [GPU]: 1 })), policies)), ["WrongWriter"]);
});

test("probe refuses such a name, and still probes a plugin's beside it", () => {
  for (const [name, options] of CASES)
    for (const declared of [name, patternFor(name)])
      assert.throws(
        () => probe(inputFor(rawNode({ ...options, resources: { [name]: 8 } }), [listing(declared)])),
        /no device plugin/,
      );
  const both = inputFor(rawNode({ resources: { [GPU]: 2, [CORES]: 8 } }), [listing(CORES), policy("q", gpus)]);
  assert.deepEqual(
    probe(both).map(({ resource }) => resource),
    [GPU],
  );
  assert.match(notProbed(both).join(), /^management\.workload\.openshift\.io\/cores on n is not probed/);
});

test("a pod that requests such a name waits for no plugin at a boot", () => {
  for (const [name, options] of CASES) {
    const pods = [pod("platform", { requests: { [name]: 1 }, metadata: ownedBy("ReplicaSet", "r") })];
    const input = inputFor(rawNode({ ...options, resources: { [name]: 8 } }), [], { pods });
    for (const event of ["reboot", "reimage"]) assert.deepEqual(preflight(input, event).refusals, []);
  }
});

test("the chart's guards have the same names, labels and taint as the controller", () => {
  const helpers = readFileSync("charts/restock/templates/_helpers.tpl", "utf8");
  const wordsOf = (helper) =>
    [
      ...helpers
        .split(`define "restock.guard.${helper}"`)[1]
        .split("{{- end")[0]
        .matchAll(/'([^']*)'/g),
    ]
      .map(([, word]) => word)
      .filter(Boolean);
  assert.deepEqual(wordsOf("isKubeletsOwnName"), KUBELETS_OWN_NAMES);
  assert.deepEqual(wordsOf("isVirtualKubelet"), [
    ...Object.entries(VIRTUAL_KUBELET_LABELS).flat(),
    VIRTUAL_KUBELET_TAINT,
  ]);
});
