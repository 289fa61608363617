import assert from "node:assert/strict";
import { test } from "node:test";
import { parseAllDocuments, stringify } from "yaml";
import { conditionIn, DONGLE, GPU, policyObject, sliceObject } from "../../harness/objects.ts";
import { restock } from "../../harness/operator.ts";
import { seeded } from "../../harness/random.ts";
import { discover } from "../../src/cli/commands/discover/query.ts";
import { fleetOf } from "../../src/cli/fleet.ts";
import { readPolicyFiles } from "../../src/cli/input/policies.ts";
import { slimSlice } from "../../src/model/dra.ts";
import { slimNode } from "../../src/model/node.ts";
import { dongles, NOW, rawNode, readPolicy, reconcile } from "../support/planning.ts";

const HOSTNAME = "kubernetes.io/hostname";
const TYPE = "node.kubernetes.io/instance-type";
const DRIVER = "gpu.example.com";
const CORES = "management.workload.openshift.io/cores";

/** In the pool `n`, unless `labels` says otherwise. `manager` wrote the names in `byHand`. */
function node(name, resources, { labels = { pool: "n" }, manager = "kubectl-patch", allocatable = {}, ...more } = {}) {
  const raw = rawNode({ resources, labels: { [HOSTNAME]: name, "kubernetes.io/os": "linux", ...labels }, ...more });
  raw.metadata.name = name;
  raw.metadata.managedFields[1].manager = manager;
  Object.assign(raw.status.allocatable, allocatable);
  return raw;
}
const gpu = (name, count, more = {}) => node(name, count === undefined ? {} : { [GPU]: count }, more);
const patched = (name, count, more = {}) => node(name, { [DONGLE]: count }, { byHand: [DONGLE], ...more });

function run(nodes, { by, within, ...more } = {}) {
  const policies = { policies: [], ...more }.policies?.map((raw) => ({ policy: readPolicy(raw), status: raw.status }));
  const { documents, doubts } = discover(fleetOf({ nodes: nodes.map(slimNode), ...more, policies }, NOW), within, by);
  const bodies = documents.map(({ body }) => body);
  /** Each entry but that of all-plugins, as `policy list name amount`. */
  const entries = bodies
    .filter(({ metadata }) => metadata.name !== "all-plugins")
    .flatMap(({ metadata, spec }) =>
      ["advertise", "devicePlugins"].flatMap((list) =>
        (spec[list] ?? []).map((each) => `${metadata.name} ${list} ${each.name} ${each.quantity ?? each.minimum}`),
      ),
    );
  return { documents, bodies, entries, said: doubts.join("\n") };
}

const typed = (type = "t", more = {}) => ({ labels: { pool: "n", [TYPE]: type, ...more } });
const instance = (count) => typed("t", { "karpenter.k8s.aws/instance-gpu-count": `${count}` });
const plugin = (count, name = "n-t") => `${name} devicePlugins ${GPU} ${count}`;
const advertised = (count, name = "n") => `${name} advertise ${DONGLE} ${count}`;
const eights = [gpu("a", 8, typed()), gpu("b", 8, typed())];
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const SILENT = /^$/;

// biome-ignore format: one fleet to a line
const FLEETS = [
  ["curl's value is advertised", [patched("a", "4Gi", { manager: "curl" })], [advertised("4Gi")], SILENT],
  ["so is what restock left behind", [patched("a", 4, { manager: "restock" }), patched("b", 4)], [advertised(4)], SILENT],
  ["but only for the nodes that have it", [patched("a", 4), patched("b", 2), node("c", {})], [advertised(4, "dongle-4"), advertised(2, "dongle-2")], SILENT],
  ["or for their instance type", [patched("a", 4, typed("x")), patched("b", 2, typed("y"))], [advertised(4, "n-x"), advertised(2, "n-y")], SILENT],
  ["a node that nothing can select is named", [patched("a", 4, { labels: { [HOSTNAME]: undefined } })], [], /^a: hand-patched values are left out/],
  ["a controller's value is left alone", [patched("a", 9, { ...typed(), manager: "curler" })], [], SILENT],
  ["so is NFD's, whoever wrote it last", [patched("a", 4, { annotations: { "nfd.node.kubernetes.io/extended-resources": DONGLE } })], [], SILENT],
  ["and the kubelet's own", [node("a", { [GPU]: 8, [CORES]: 8000 }, typed())], [plugin(8)], SILENT],
  ["and a virtual kubelet's", [gpu("v", 100, typed("t", { type: "virtual-kubelet" }))], [], SILENT],
  ["a lost card does not lower the minimum", [...eights, gpu("c", 7, typed())], [plugin(8)], /^c: \S+ is 7\/7, where nodes like it have 8$/],
  ["nor does an unhealthy one", [gpu("a", 8, { ...typed(), allocatable: { [GPU]: "7" } })], [plugin(8)], /^a: \S+ is 8\/7/],
  ["nor a dead plugin on most nodes", [eights[0], gpu("b", 0, typed()), gpu("c", 0, typed())], [plugin(8)], /^b, c: \S+ is 0\/0/],
  ["a node that is down is named", [...eights, gpu("c", 8, { ...typed(), ready: "Unknown" })], [plugin(8)], /^c: not Ready/],
  ["each type has its own minimum", [gpu("a", 8, typed("x")), gpu("b", 4, typed("y"))], [plugin(8, "n-x"), plugin(4, "n-y")], SILENT],
  ["a pool of unknown machines has none", [gpu("a", 8), gpu("b", 8), gpu("c")], [], SILENT],
  ["nor has one of k3s's", ["a", "b", "c"].map((name, index) => gpu(name, index ? 1 : undefined, typed("k3s"))), [], SILENT],
  ["nor a type with no pool", [gpu("a", 8, { labels: { [TYPE]: "t" } })], [], SILENT],
  ["nor a type of which one node is split", [...eights, node("c", { [GPU]: 0, "example.com/mig-1g": 56 }, typed())], [], SILENT],
  ["or shares its cards", [...eights, gpu("c", 32, typed())], [], SILENT],
  ["or is labelled for another layout", [8, 8, 6].map((count, index) => gpu(`n${index}`, count, typed("t", { "nvidia.com/mig.config": `c${count}` }))), [], SILENT],
  ["a node with fewer cards than its label says is named", [gpu("a", 7, instance(8))], [plugin(7)], /^a: .*gpu-count=8, but reports only 7$/],
  ["so is one with none", [node("a", {}, typed("t", { "cloud.google.com/gke-accelerator": "nvidia-l4" }))], [], /^a: .*=nvidia-l4, but reports no GPU$/],
  ["a label that is not valid gives no policy", [patched("a", 8, { labels: { pool: "a b" } })], [], /a-b is left out, since it is not valid/],
];
for (const [what, nodes, entries, said] of FLEETS)
  test(what, () => {
    const found = run(nodes);
    assert.deepEqual([found.bodies[0].metadata.name, found.entries], ["all-plugins", entries]);
    assert.match(found.said, said);
  });

test("its first policy is the example", async () => {
  const [example] = await readPolicyFiles(["examples/all-plugins.yaml"]);
  assert.deepEqual(readPolicy(run(eights).bodies[0]), example);
});

test("--by replaces the usual pool labels", () => {
  const nodes = [patched("a", 4, { labels: { pool: "n", size: "L" } }), patched("b", 2)];
  assert.deepEqual(run(nodes, { by: "size" }).entries, [advertised(4, "l"), advertised(2, "dongle-2")]);
  assert.throws(() => run(nodes, { by: "constructor" }), /no node has the label constructor/);
});

test("a pool that is moving to DRA gets no minimum, and its nodes are not odd", () => {
  const { entries, said } = run([...eights, node("c", {}, instance(8))], {
    slices: [slimSlice(sliceObject("c", DRIVER, 8))],
  });
  assert.deepEqual([entries, said], [[], ""]);
});

test("more names or hosts than a policy takes are spread over several", () => {
  const names = times(31, (index) => `a.io/x${index}`);
  const wide = node("a", Object.fromEntries(names.map((name) => [name, 1])), { byHand: names });
  assert.deepEqual(
    run([wide])
      .bodies.slice(1)
      .map(({ spec }) => spec.advertise.length),
    [30, 1],
  );
  const hosts = times(258, (index) => patched(`n${index}`, 4, { labels: {} }));
  assert.deepEqual(
    run(hosts)
      .bodies.slice(1)
      .map(({ spec }) => spec.nodeSelector.matchExpressions[0].values.length),
    [256, 2],
  );
});

for (const [what, make] of Object.entries({
  "a plugin's name": (index) => node(`n${index}`, { [GPU]: 8, [`akri.sh/camera-${index}`]: 1 }, typed()),
  "a hand-patched name": (index) => node(`n${index}`, { [`a.io/x${index}`]: 1 }, { byHand: [`a.io/x${index}`] }),
  "a pool": (index) => gpu(`n${index}`, 8, typed("t", { pool: `p${index}` })),
}))
  test(`twice the nodes are read twice as often, where each has to itself ${what}`, () => {
    const readsOf = (count) => {
      let reads = 0;
      const get = (target, key) => {
        reads++;
        return target[key];
      };
      run([], { nodes: times(count, (index) => new Proxy(slimNode(make(index)), { get })) });
      return reads;
    };
    const ratio = readsOf(200) / readsOf(100);
    assert.ok(ratio < 2.1, `${ratio} times`);
  });

test("what a policy has is left out and its name is not reused, whether it is read or only on record", () => {
  const existing = policyObject("n-t", {
    nodeSelector: { matchLabels: { pool: "n" } },
    ...dongles(4),
    devicePlugins: [{ name: "*" }],
  });
  const raw = node("a", { [GPU]: 8, [DONGLE]: 4 }, { ...typed(), byHand: [DONGLE] });
  for (const { bodies, entries } of [
    run([raw], { policies: [existing] }),
    run([reconcile(raw, [readPolicy(existing)]).node], { policies: undefined }),
  ])
    assert.deepEqual([entries, bodies.length], [[plugin(8, "n-t-2")], 1]);
});

const fromFile = (items, ...args) =>
  restock(undefined, ["discover", "--nodes", "-", ...args], {
    input: stringify({ kind: "List", items }, { version: "1.1" }),
  });
const bodiesIn = ({ stdout }) => parseAllDocuments(stdout, { version: "1.1" }).map((each) => each.toJS());

test("a file without managedFields gives only all-plugins, and says how to get them", async () => {
  const bare = patched("a", 8, typed());
  bare.metadata.managedFields = undefined;
  const result = await fromFile([bare]);
  assert.deepEqual([result.code, bodiesIn(result).length], [0, 1]);
  for (const text of [result.stdout, result.stderr]) assert.match(text, /a: no managedFields.*--show-managed-fields/);
});

test("text from the cluster stays text, and -l bounds every policy", async () => {
  const values = ["no", "010", "1e3", "A_b", "a.B"];
  const nodes = values.map((pool, index) => patched(`n${index}`, 4, { labels: { pool, site: "x" } }));
  const odd = node(
    "odd",
    {},
    {
      labels: { site: "x", "cloud.google.com/gke-accelerator": "nvidia\n---\nkind: Secret\u0085\u2028\u001b[2J\uffff" },
    },
  );
  const result = await fromFile([...nodes, odd, patched("elsewhere", 8)], "-l", "site=x");
  assert.deepEqual(
    bodiesIn(result).map(({ metadata, spec }) => [metadata.name, spec.nodeSelector.matchLabels]),
    [
      ["all-plugins", { site: "x", "kubernetes.io/os": "linux" }],
      ...["no", "010", "1e3", "a-b", "a-b-2"].map((name, index) => [name, { site: "x", pool: values[index] }]),
    ],
  );
  assert.match(result.stdout, /kind: Secret/);
  assert.doesNotMatch(result.stdout.replaceAll("\n", ""), /[\p{Cc}\u2028\uffff]/u);
});

/** Pools of nodes that are alike by type, some of which have a fault. */
function randomFleet(seed) {
  const { some, pick, between, chance } = seeded(seed);
  const POOLS = ["karpenter.sh/nodepool", "eks.amazonaws.com/nodegroup", "pool"];
  const pools = some(1, 3, (pool) => {
    const labels = Object.fromEntries(POOLS.filter(() => chance(0.4)).map((key) => [key, `p${pool}`]));
    const manager = pick(["kubectl", "kubectl", "cloud-controller"]);
    return some(1, 2, (type) => {
      const count = between(2, 4);
      // Two sound nodes for each that has a fault.
      const faults = some(0, 2, () => pick(["not Ready", "zero", "absent", "fewer", "unhealthy"]));
      return [undefined, ...faults.flatMap((fault) => [fault, undefined, undefined])].map((fault, index) => {
        const resources = {
          ...(fault !== "absent" && { [GPU]: { zero: 0, fewer: 1 }[fault] ?? count }),
          ...(chance(0.8) && { [DONGLE]: pick([4, 4, 4, 8]) }),
        };
        const raw = node(`node-${pool}-${type}-${index}`, resources, {
          labels: { ...labels, [TYPE]: `t${pool}${type}` },
          manager,
          byHand: [DONGLE],
          allocatable: fault === "unhealthy" ? { [GPU]: "0" } : {},
          ready: fault === "not Ready" ? "False" : "True",
        });
        return { raw, fault, isByHand: manager === "kubectl" && DONGLE in resources };
      });
    });
  });
  return pools.flat(2);
}

test("on any fleet nothing changes, every healthy node is ready and protected, and exactly the others are named", () => {
  for (let seed = 0; seed < 40; seed++) {
    const fleet = randomFleet(seed);
    const nodes = fleet.map(({ raw }) => raw);
    const { documents, bodies, said } = run(nodes);
    assert.deepEqual(run(nodes.toReversed()).documents, documents);
    assert.deepEqual(run(nodes, { policies: bodies }).bodies, [], `seed ${seed}: a second run adds nothing`);
    for (const { raw, fault, isByHand } of fleet) {
      const where = `seed ${seed}, ${raw.metadata.name}:\n${said}`;
      const { plan, node } = reconcile(raw, bodies.map(readPolicy));
      assert.deepEqual([plan.changes, plan.taintChanges, plan.protection.gaps.reimage], [[], [], undefined], where);
      assert.equal(node.metadata.annotations["restock.dev/advertised"], isByHand ? DONGLE : undefined, where);
      assert.equal(said.includes(raw.metadata.name), fault !== undefined, where);
      if (!fault) assert.equal(conditionIn(node, "ExtendedResourcesReady").status, "True", where);
    }
  }
});
