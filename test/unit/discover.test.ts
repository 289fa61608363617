import assert from "node:assert/strict";
import { test } from "node:test";
import { parseAllDocuments, stringify } from "yaml";
import {
  DONGLE,
  daemonSetObject,
  GPU,
  isGated,
  MOUNTS_PLUGIN_FOLDER,
  policyObject,
  sliceObject,
  valueIn,
} from "../../harness/objects.ts";
import { restock } from "../../harness/operator.ts";
import { seeded } from "../../harness/random.ts";
import { readPolicy, selects } from "../../src/api/policy.ts";
import { discover } from "../../src/cli/commands/discover/query.ts";
import { slimSlice } from "../../src/model/dra.ts";
import { slimNode } from "../../src/model/node.ts";
import { slimDaemonSet } from "../../src/model/workload.ts";
import { dongles, NOW, policy, rawNode, rebooted, reconcile } from "../support/planning.ts";

const HOSTNAME = "kubernetes.io/hostname";
const TYPE = "node.kubernetes.io/instance-type";
const DRIVER = "gpu.example.com";
const CORES = "management.workload.openshift.io/cores";

/** In the pool `n`, unless `labels` says otherwise. `manager` wrote the names in `byHand`. */
function node(name, resources, { labels = { pool: "n" }, manager = "kubectl-patch", allocatable = {}, ...more } = {}) {
  const raw = rawNode({ resources, labels: { [HOSTNAME]: name, ...labels }, ...more });
  raw.metadata.name = name;
  raw.metadata.managedFields[1].manager = manager;
  Object.assign(raw.status.allocatable, allocatable);
  return raw;
}
const gpu = (name, count, more = {}) => node(name, count === undefined ? {} : { [GPU]: count }, more);
const patched = (name, count, more = {}) => node(name, { [DONGLE]: count }, { byHand: [DONGLE], ...more });

function run(nodes, more = {}) {
  const fleet = { nodes: nodes.map(slimNode), slices: [], policies: [], draNames: new Map(), now: NOW, ...more };
  const { documents, doubts } = discover(fleet);
  const bodies = documents.map(({ body }) => body);
  /** Each entry as `policy list name amount`. */
  const entries = bodies.flatMap(({ metadata, spec }) =>
    ["advertise", "devicePlugins", "waitFor", "draDrivers"].flatMap((list) =>
      (spec[list] ?? []).map((each) => `${metadata.name} ${list} ${each.name} ${each.quantity ?? each.minimum}`),
    ),
  );
  return { documents, bodies, entries, said: doubts.join("\n") };
}

const typed = (type, more = {}) => ({ labels: { pool: "n", [TYPE]: type, ...more } });
const product = { labels: { pool: "n", "nvidia.com/gpu.product": "A100" } };
const instance = (count, more = {}) => typed("g5", { "karpenter.k8s.aws/instance-gpu-count": `${count}`, ...more });
const plugin = (count, name = "n") => `${name} devicePlugins ${GPU} ${count}`;
const waited = (resource, count, name = "n") => `${name} waitFor ${resource} ${count}`;

for (const [what, nodes, entries, said] of [
  ["curl's value is advertised", [patched("a", "4Gi", { manager: "curl" })], [`n advertise ${DONGLE} 4Gi`], /^$/],
  [
    "so is what restock left behind",
    [patched("a", 4, { manager: "restock" }), patched("b", 4)],
    [`n advertise ${DONGLE} 4`],
    /^$/,
  ],
  [
    "a name of the kubelet's own is no plugin's",
    [node("a", { [GPU]: 8, [CORES]: 8000 })],
    [plugin(8), waited(CORES, 8000)],
    /cores is reported by the kubelet itself/,
  ],
  [
    "nor is any name on a virtual kubelet's node, and the real nodes beside it keep their plugin",
    [gpu("a", 8), gpu("v", 100, { labels: { pool: "n", type: "virtual-kubelet" } })],
    [plugin(8), waited(GPU, 100, "n-virtual-kubelet")],
    /^\[pool=n,type=virtual-kubelet\] example.com\/gpu is reported by the kubelet itself[^\n]*$/,
  ],
  [
    "a virtual node that no label tells apart makes the name nobody's",
    [gpu("a", 8), gpu("v", 8, { taints: [{ key: "virtual-kubelet.io/provider", effect: "NoSchedule" }] })],
    [waited(GPU, 8)],
    /2 writers \(the kubelet, the kubelet with no plugin\)/,
  ],
  ["a controller's is waited for", [patched("a", 9, { manager: "curler" })], [waited(DONGLE, 1)], /written by curler/],
  [
    "NFD's is, whoever wrote it last",
    [patched("a", 4, { annotations: { "nfd.node.kubernetes.io/extended-resources": DONGLE } })],
    [waited(DONGLE, 1)],
    /written by Node Feature Discovery/,
  ],
  ["so is one with two writers", [patched("a", 4), node("b", { [DONGLE]: 4 })], [waited(DONGLE, 4)], /2 writers/],
  ["and one that is 0 everywhere", [gpu("a", 0)], [waited(GPU, 0)], /is 0 on a/],
  ["and patches with no one value", [patched("a", 4), patched("b", 2)], [waited(DONGLE, 2)], /2 on b; 4 on a.*--by/],
  [
    "a lost card does not lower the minimum",
    [gpu("a", 8), gpu("b", 8), gpu("c", 7)],
    [plugin(8)],
    /c: degraded.* 7\/7/,
  ],
  ["nor does an unhealthy one", [gpu("a", 8, { allocatable: { [GPU]: "7" } })], [plugin(8)], /a: degraded.* 8\/7/],
  ["nor a dead plugin on most nodes", [gpu("a", 8), gpu("b", 0), gpu("c", 0)], [plugin(8)], /b, c: degraded.* 0\/0/],
  [
    "a node that has lost its driver and its labels is no type of its own",
    [gpu("a", 8, product), gpu("b", 8, product), gpu("c")],
    [plugin(8)],
    /c: degraded.*absent/,
  ],
  [
    "nodes that nothing shows to be alike are not compared",
    [8, 8, 8, undefined].map((count, index) => gpu(`n${index}`, count, { labels: {} })),
    [plugin(0, "other-nodes"), plugin(8, "n0-and-2-more")],
    /^[^\n]*differs \(none on n3;[^\n]*$/,
  ],
  [
    "types that differ are parted",
    [gpu("a", 8, typed("x")), gpu("b", 4, typed("y"))],
    [plugin(8, "n-x"), plugin(4, "n-y"), plugin(0, "n-all-types")],
    /^$/,
  ],
  [
    "a name that is a plugin's on only one type gets no policy for the whole pool",
    [gpu("a", 8, typed("x")), gpu("b", 4, { ...typed("y"), byHand: [GPU] })],
    [plugin(8, "n-x"), `n-y advertise ${GPU} 4`],
    /^$/,
  ],
  [
    "what was patched into one host is advertised there alone",
    [patched("a", 4), node("b", {}), node("c", {})],
    [waited(DONGLE, 0), `a advertise ${DONGLE} 4`],
    /differs/,
  ],
  [
    "of two GPU instances, the one that never registered its GPU is named, and does not lower the minimum",
    [gpu("a", 1, instance(1)), gpu("b", undefined, instance(1))],
    [plugin(1)],
    /b: degraded: it has the label karpenter.k8s.aws\/instance-gpu-count=1, but reports no GPU/,
  ],
  [
    "nor do most of them",
    [gpu("a", 8, instance(8)), gpu("b", 7, instance(8)), gpu("c", 7, instance(8))],
    [plugin(8)],
    /b, c: degraded: .*gpu-count=8, but reports only 7/,
  ],
  ...[
    ["karpenter.k8s.aws/instance-gpu-count", "1"],
    ["karpenter.azure.com/sku-gpu-count", "1"],
    ["cloud.google.com/gke-accelerator", "nvidia-l4"],
    ["nvidia.com/gpu.present", "true"],
  ].map(([key, value]) => [
    `the only node with ${key} is named if it reports no GPU`,
    [node("a", {}, { labels: { pool: "n", [key]: value } })],
    [],
    new RegExp(`a: degraded: it has the label ${key}=${value}, but reports no GPU$`),
  ]),
  [
    "a card that is split, or a count of 0, promises nothing more",
    [node("a", { "nvidia.com/mig-1g.5gb": 7 }, instance(1)), node("b", {}, instance(0, { pool: "cpu" }))],
    ["n devicePlugins nvidia.com/mig-1g.5gb 7"],
    /^$/,
  ],
  ["types that agree are not", [gpu("a", 8, typed("x")), gpu("b", 8, typed("y"))], [plugin(8)], /^$/],
  [
    "a node that would be stripped is set aside",
    [gpu("a", 8), gpu("b", 8, { ready: "Unknown" })],
    [plugin(8), waited(GPU, 8, "n-set-aside")],
    /b: down\n.*b: example.com\/gpu would go from 8\/8 to 0\/0/,
  ],
  [
    "but keeps what would not change",
    [4, 4, 2].map((count, index) => node(`n${index}`, { [GPU]: 8, [DONGLE]: count }, { byHand: [DONGLE] })),
    [`n advertise ${DONGLE} 4`, plugin(8), plugin(8, "n-set-aside"), waited(DONGLE, 2, "n-set-aside")],
    /n2: example.com\/dongle would go from 2\/2 to 4\/4/,
  ],
  [
    "what holds for several pools is said once",
    ["x", "y", "z"].map((pool) => patched(pool, 1, { labels: { pool }, manager: "cloud" })),
    ["x", "y", "z"].map((pool) => waited(DONGLE, 1, pool)),
    /^\[pool=x; pool=y and 1 more\] example.com\/dongle is written by cloud[^\n]*$/,
  ],
  [
    "a paused node is set aside too",
    [patched("a", 4), patched("b", 4), patched("c", 0, { annotations: { "restock.dev/paused": "true" } })],
    [`n advertise ${DONGLE} 4`, waited(DONGLE, 4, "n-set-aside")],
    /c: example.com\/dongle would go from 0\/0 to 4\/4/,
  ],
  [
    "where it cannot be, the name is only waited for",
    [gpu("a", 8), gpu("b", 8, { ready: "Unknown", labels: { pool: "n", [HOSTNAME]: undefined } })],
    [waited(GPU, 8)],
    /cannot be selected separately/,
  ],
  ["a name that is not valid is left out", [node("a", { "not valid/x": 1 })], [], /"not valid\/x" is left out/],
  ["as is a label that is not", [gpu("a", 8, { labels: { pool: "a b" } })], [], /no valid policy can describe/],
])
  test(what, () => {
    const found = run(nodes);
    assert.deepEqual(found.entries, entries);
    assert.match(found.said, said);
  });

test("a node with several pool labels is selected for the first alone", () => {
  const nodes = [
    patched("a", 4, { labels: { "karpenter.sh/nodepool": "k", pool: "n", [TYPE]: "t" } }),
    patched("b", 2, typed("t")),
    patched("c", 1, { labels: { [TYPE]: "t" } }),
  ];
  const policies = run(nodes).bodies.map(readPolicy);
  assert.deepEqual(
    nodes.map((raw) => policies.filter((each) => selects(each, slimNode(raw))).map(({ name }) => name)),
    ["k", "n", "t"].map((name) => [name, "all-nodes"]),
  );
});

test("a recreated Node of a mixed pool is protected before it has the label of its type", () => {
  const MIG = "nvidia.com/mig-1g.5gb";
  for (const [key, by] of [["nvidia.com/gpu.product"], [TYPE], ["nvidia.com/gpu.product", "nvidia.com/gpu.product"]]) {
    const labelled = (value) => ({ labels: { pool: "n", [key]: value } });
    const nodes = [gpu("a", 8, labelled("x")), node("b", { [MIG]: 7 }, labelled("y"))];
    const policies = run(nodes, { by }).bodies.map(readPolicy);
    const confirmedPlugins = new Map(
      policies.map(({ name, spec }) => [name, spec.devicePlugins?.map((each) => each.name)]),
    );
    for (const raw of nodes) {
      const { plan } = reconcile(raw, policies, { confirmedPlugins });
      assert.deepEqual([plan.changes, plan.results.flatMap(({ problems }) => problems)], [[], []]);
    }
    const recreated = reconcile(node("a", {}, { ageSeconds: 1 }), policies, { confirmedPlugins }).node;
    assert.deepEqual([valueIn(recreated, GPU), valueIn(recreated, MIG)], ["0/0", "0/0"], key);
  }
  const within = [{ key: "nvidia.com/gpu.product", operator: "Exists" }];
  assert.match(run([gpu("a", 8, product)], { within }).said, /gpu.product, which a recreated Node gets too late/);
});

test("a USB radio on one of three nodes gets a policy for that host, whose gate waits for it", () => {
  const RADIO = "smarter-devices/ttyUSB0";
  const k3s = { labels: { [TYPE]: "k3s" } };
  const nodes = [node("pi-1", {}, k3s), node("pi-2", { [RADIO]: 1 }, k3s), node("pi-3", {}, k3s)];
  const { entries, bodies } = run(nodes);
  assert.deepEqual(entries, [`pi-2 devicePlugins ${RADIO} 1`, `all-types devicePlugins ${RADIO} 0`]);
  assert.deepEqual(bodies[0].spec.nodeSelector, { matchLabels: { [HOSTNAME]: "pi-2" } });
  const gated = bodies.map((body) => readPolicy({ ...body, spec: { ...body.spec, gate: {} } }));
  assert.deepEqual(
    nodes.map((raw) => isGated(reconcile(rebooted(reconcile(raw, gated).node), gated.slice(0, 1)).node)),
    [false, true, false],
  );
});

test("a DRA driver on one host gets such a policy too, and its devices count as the GPUs that a label promises", () => {
  const slices = [slimSlice(sliceObject("a", DRIVER, 2))];
  const { entries, said } = run([node("a", {}, instance(2)), node("b", {}, instance(0))], { slices });
  assert.deepEqual(entries, [`n draDrivers ${DRIVER} 0`, `a draDrivers ${DRIVER} 2`]);
  assert.doesNotMatch(said, /degraded/);
});

test("rolloutSeconds is mentioned above each policy that advertises, and is never set", () => {
  const { documents } = run([patched("a", 4), gpu("b", 8, { labels: { pool: "o" } })]);
  assert.deepEqual(
    documents.map(({ comments, body }) => [/rolloutSeconds/.test(comments.join()), "rolloutSeconds" in body.spec]),
    [
      [true, false],
      [false, false],
      [false, false],
    ],
  );
});

test("--by replaces the usual pool labels", () => {
  const nodes = [patched("a", 4, { labels: { pool: "n", size: "L" } }), patched("b", 2)];
  assert.deepEqual(run(nodes, { by: "size" }).entries, [
    `l advertise ${DONGLE} 4`,
    `other-nodes advertise ${DONGLE} 2`,
  ]);
  assert.throws(() => run(nodes, { by: "constructor" }), /no node has the label constructor/);
});

test("a pool that is moving to DRA gets the plugin's entry alone", () => {
  const slices = ["b", "c"].map((name) => slimSlice(sliceObject(name, DRIVER, 8)));
  const draNames = new Map([[GPU, { kind: "one", name: DRIVER }]]);
  const { entries, said } = run([gpu("a", 8), gpu("b"), gpu("c")], { slices, draNames });
  assert.deepEqual([entries, said], [[plugin(8)], ""]);
});

test("more than 30 names are spread over policies", () => {
  const names = Array.from({ length: 61 }, (_, index) => `akri.sh/camera-${index}`);
  const { bodies } = run([node("a", Object.fromEntries(names.map((name) => [name, 1])))]);
  assert.deepEqual(
    bodies.map(({ metadata, spec }) => `${metadata.name} ${spec.devicePlugins?.length}`),
    ["n 30", "n-2 30", "n-3 1", "all-nodes undefined"],
  );
});

const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const camera = (index, more = {}) => node(`n${index}`, { [GPU]: 8, [`akri.sh/camera-${index}`]: 1 }, more);

test("a name of its own on each node becomes one pattern, which changes nothing and is printed once", () => {
  const nodes = times(40, (index) => camera(index, { ready: index === 7 ? "Unknown" : "True", ageSeconds: 60 }));
  const { entries, bodies, said } = run(nodes);
  assert.deepEqual(entries, [plugin(8), "n devicePlugins akri.sh/* 0", waited(GPU, 8, "n-set-aside")]);
  assert.match(said, /n7: akri.sh\/camera-7 would go from 1\/1 to 0\/0/);
  const policies = bodies.map(readPolicy);
  const served = nodes.map((raw) => reconcile(raw, policies));
  assert.deepEqual(
    served.flatMap(({ plan }) => plan.changes),
    [],
  );
  assert.match(served[0].node.metadata.annotations["restock.dev/plugins"], /akri.sh\/camera-0/);
  assert.deepEqual([run(nodes, { policies }).bodies, run(served.map((each) => each.node)).bodies], [[], []]);
});

test("rare names that no pattern can stand for are capped, and the rest are named", () => {
  const { entries, said } = run(times(100, (index) => node(`n${index}`, { [`d${index + 100}.example.com/x`]: 1 })));
  assert.equal(entries.filter((entry) => entry.endsWith(" 0")).length, 90);
  assert.match(said, /these are left out: d190.example.com\/x, .* and 5 more/);
});

for (const [what, make] of Object.entries({
  "a plugin's name": camera,
  "a plugin's name, and is new": (index) => camera(index, { ageSeconds: 60 }),
  "a hand-patched name": (index) => node(`n${index}`, { [`a.io/x${index}`]: 1 }, { byHand: [`a.io/x${index}`] }),
  "a domain": (index) => node(`n${index}`, { [`d${index}.example.com/x`]: 1 }),
  "a pool": (index) => camera(index, { labels: index ? { pool: `p${index}` } : { agentpool: "a" } }),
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
  const existing = policy("n", dongles(4));
  const raw = node("a", { [GPU]: 8, [DONGLE]: 4 }, { byHand: [DONGLE] });
  for (const { bodies, entries, said } of [
    run([raw], { policies: [existing] }),
    run([reconcile(raw, [existing]).node]),
  ]) {
    assert.deepEqual([entries, bodies.length], [[plugin(8, "n-2")], 1]);
    assert.match(said, /dongle is left out, since it is already in the policy n$/);
  }
});

const fromFile = (items, ...args) =>
  restock(undefined, ["discover", "--nodes", "-", ...args], {
    input: stringify({ kind: "List", items }, { version: "1.1" }),
  });
const bodiesIn = ({ stdout }) => parseAllDocuments(stdout, { version: "1.1" }).map((each) => each.toJS());

test("a file without managedFields gives only waitFor, and says how to get them", async () => {
  const bare = gpu("a", 8);
  bare.metadata.managedFields = undefined;
  const result = await fromFile([bare, sliceObject("a", DRIVER, 2), policyObject("n")]);
  assert.equal(result.code, 0, result.stderr);
  assert.deepEqual(
    bodiesIn(result).map(({ metadata, spec }) => [metadata.name, spec]),
    [
      [
        "n-2",
        {
          nodeSelector: { matchLabels: { pool: "n" } },
          waitFor: [{ name: GPU, minimum: 8 }],
          draDrivers: [{ name: DRIVER, minimum: 2 }],
        },
      ],
    ],
  );
  for (const text of [result.stdout, result.stderr]) assert.match(text, /a: no managedFields.*--show-managed-fields/);
});

test("text from the cluster stays text, and -l bounds every policy", async () => {
  const manager = "x\n---\nkind: Secret\u0085\u2028\u001b[2J\uffff";
  const values = ["no", "010", "1e3", "A_b", "a.B", ""];
  const nodes = values.map((pool, index) => patched(`n${index}`, 4, { labels: { pool, site: "x" }, manager }));
  const result = await fromFile([...nodes, gpu("elsewhere", 8)], "-l", "site=x");
  const bodies = bodiesIn(result);
  assert.deepEqual(
    bodies.map(({ metadata }) => metadata.name),
    ["other-nodes", "010", "1e3", "a-b", "a-b-2", "no", "all-nodes"],
  );
  assert.deepEqual(
    bodies.map(({ spec }) => spec.nodeSelector.matchLabels),
    [...values.toSorted().map((pool) => ({ site: "x", pool })), { site: "x" }],
  );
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
      const amounts = Object.fromEntries([GPU, DONGLE].filter(() => chance(0.7)).map((name) => [name, between(2, 4)]));
      const devices = pick([0, 0, 2, 4]);
      // Two sound nodes for each that has a fault.
      const faults = some(0, 2, () => pick(["down", "not Ready", "young", "zero", "absent", "fewer", "unhealthy"]));
      return [undefined, ...faults.flatMap((fault) => [fault, undefined, undefined])].map((fault, index) => {
        const name = `node-${pool}-${type}-${index}`;
        const hit = pick(Object.keys(amounts));
        const resources = { ...amounts };
        if (hit && (fault === "absent" || fault === "young")) delete resources[hit];
        if (hit && fault === "zero") resources[hit] = 0;
        if (hit && fault === "fewer") resources[hit] = 1;
        const raw = node(name, resources, {
          labels: { ...labels, [TYPE]: `t${pool}${type}` },
          manager,
          byHand: [DONGLE],
          allocatable: hit && fault === "unhealthy" ? { [hit]: "0" } : {},
          ready: { down: "Unknown", "not Ready": "False" }[fault] ?? "True",
          ageSeconds: fault === "young" || chance(0.2) ? 60 : 86_400,
        });
        // Less of a name that is no plugin's may be meant.
        const isFaulty =
          fault === "down" || fault === "not Ready" || (!!fault && !!hit && (fault !== "fewer" || hit === GPU));
        return { raw, isFaulty, slices: devices ? [slimSlice(sliceObject(name, DRIVER, devices))] : [] };
      });
    });
  });
  return pools.flat(2);
}

test("on any fleet nothing changes, every healthy node is ready, and exactly the others are named", () => {
  for (let seed = 0; seed < 40; seed++) {
    const fleet = randomFleet(seed);
    const [nodes, slices] = [fleet.map(({ raw }) => raw), fleet.flatMap((each) => each.slices)];
    const { documents, bodies, said } = run(nodes, { slices });
    assert.deepEqual(run(nodes.toReversed(), { slices: slices.toReversed() }).documents, documents);
    const policies = bodies.map(readPolicy);
    assert.deepEqual(run(nodes, { slices, policies }).bodies, [], `seed ${seed}: a second run adds nothing`);
    const named = [...said.matchAll(/\] (.*): (?:down|not Ready|(?:starting or )?degraded)/g)].flatMap(([, names]) =>
      names.split(", "),
    );
    for (const { raw, isFaulty, slices } of fleet) {
      const where = `seed ${seed}, ${raw.metadata.name}:\n${said}`;
      const { plan } = reconcile(raw, policies, { slices });
      assert.deepEqual([plan.changes, plan.taintChanges], [[], []], where);
      const selecting = policies.filter((each) => selects(each, slimNode(raw)));
      const own = selecting.filter(({ name }) => !/all-(nodes|types)/.test(name));
      assert.ok(own.length <= 1 && plan.results.length === selecting.length, where);
      assert.equal(named.includes(raw.metadata.name), isFaulty, where);
      if (isFaulty) continue;
      for (const { state, problems } of plan.results) assert.deepEqual([state, problems], ["ready", []], where);
      if (raw.status.capacity[GPU] && !own[0].name.endsWith("-set-aside"))
        assert.equal(own[0].spec.devicePlugins[0].minimum, Number(raw.status.capacity[GPU]), where);
    }
  }
});

const daemonSet = (name, spec = {}) => slimDaemonSet(daemonSetObject(name, spec));
const pluginSet = (name, spec = {}) => daemonSet(name, { ...MOUNTS_PLUGIN_FOLDER, ...spec });
const twoGpuNodes = [gpu("a", 8), gpu("b", 8)];

for (const [what, nodes, daemonSets, expected] of [
  ["the only plugin", twoGpuNodes, [daemonSet("logs"), pluginSet("gpu")], "default/gpu"],
  [
    "the only plugin of this pool",
    twoGpuNodes,
    [pluginSet("gpu"), pluginSet("fpga", { nodeSelector: { pool: "other" } })],
    "default/gpu",
  ],
  ["neither of two plugins", twoGpuNodes, [pluginSet("gpu"), pluginSet("fpga")]],
  [
    "no plugin that misses a node with the name",
    twoGpuNodes,
    [pluginSet("gpu", { nodeSelector: { [HOSTNAME]: "a" } })],
  ],
  ["no plugin where there must be a second", [node("a", { [GPU]: 8, "other.io/nic": 2 })], [pluginSet("nic")]],
  [
    "no plugin that is the only one beside another pool's name too",
    [gpu("a", 8), node("b", { "other.io/nic": 2 }, { labels: { pool: "other" } })],
    [pluginSet("everywhere")],
  ],
]) {
  test(`daemonSet is filled in with ${what}`, () => {
    const entries = run(nodes, { daemonSets }).bodies.flatMap(({ spec }) => spec.devicePlugins ?? []);
    assert.equal(entries.find(({ name }) => name === GPU).daemonSet, expected);
  });
}
