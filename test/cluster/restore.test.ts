import assert from "node:assert/strict";
import { test } from "node:test";
import { NODES } from "../../harness/api.ts";
import { canTest, serverFlagsFor } from "../../harness/lanes.ts";
import { DONGLE, GPU, recordsIn, valueIn, values } from "../../harness/objects.ts";
import { operatorFor } from "../../harness/operator.ts";
import { proxyFor } from "../../harness/proxy.ts";
import { eventually } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster({ flags: serverFlagsFor("SupplementalGroupsPolicy") });
const FOUR = { advertise: [{ name: DONGLE, quantity: 4 }] };
const AT_ONCE = { ...FOUR, releaseAfterSeconds: 0 };

async function advertisedNode(name, spec = FOUR, options = {}) {
  await fleet.addNode(name, options);
  await fleet.addPolicy(name, spec);
  await fleet.statusOf(name, ({ readyNodes }) => readyNodes === 1);
}

test("a value that is zeroed, deleted or changed is back after one patch each", async (t) => {
  await operatorFor(t, cluster);
  await advertisedNode("damaged");
  for (const [write, damage] of [
    [fleet.kubeletWrites, values({ [DONGLE]: 0 })],
    [fleet.kubeletWrites, values({ [DONGLE]: null })],
    [fleet.someoneWrites, values({ [DONGLE]: 9 })],
    [fleet.kubeletWrites, { allocatable: { [DONGLE]: "1" } }],
  ]) {
    const before = cluster.writesTo("damaged").length;
    await write("damaged", damage);
    await fleet.valueBecomes("damaged", DONGLE, "4/4");
    await fleet.settle();
    const writes = cluster.writesTo("damaged").slice(before);
    assert.deepEqual(
      writes.map(({ verb, subresource, code }) => [verb, subresource, code]),
      [["patch", "status", 200]],
    );
    assert.deepEqual(Object.keys(writes[0].body.metadata), ["resourceVersion"]);
    assert.deepEqual(Object.keys(writes[0].body.status), Object.keys(damage));
  }
});

test("a Node that is deleted and made again gets its value back, without waiting for Ready", async (t) => {
  await operatorFor(t, cluster);
  await advertisedNode("recreated");
  await fleet.deleteNode("recreated");
  await fleet.addNode("recreated", { ready: "False" });
  await fleet.valueBecomes("recreated", DONGLE, "4/4");
});

const WITHDRAWALS = {
  name: (name) => fleet.editPolicy(name, { advertise: [] }),
  policy: (name) => fleet.deletePolicy(name),
  label: (name) => fleet.label(name, { pool: null }),
};
for (const [what, withdraw] of Object.entries(WITHDRAWALS)) {
  for (const moment of ["running", "down"]) {
    test(`a value is deleted, never zeroed, when its ${what} goes while restock is ${moment}`, async (t) => {
      const name = `${what}-${moment}`;
      const operator = await operatorFor(t, cluster);
      await advertisedNode(name, AT_ONCE);
      const seen = new Set();
      t.after(
        await api.watch(NODES, ({ object }) => object.metadata.name === name && seen.add(valueIn(object, DONGLE))),
      );
      if (moment === "down") await operator.stop();
      await withdraw(name);
      if (moment === "down") await operatorFor(t, cluster);

      await eventually(() => seen.has("absent"));
      assert.ok(!seen.has("0/0"));
      const node = await fleet.node(name);
      assert.deepEqual(recordsIn(node), what === "name" ? ["restock.dev/boot", "restock.dev/state"] : []);
      if (what !== "name")
        assert.deepEqual(
          node.status.conditions.map(({ type }) => type),
          ["Ready"],
        );
    });
  }
}

test("when the first patch of a withdrawal fails, the retry removes value and record together", async (t) => {
  const proxy = await proxyFor(t, cluster);
  await operatorFor(t, cluster, { kubeconfig: proxy.kubeconfig });
  await advertisedNode("retried", AT_ONCE);
  const faults = [500];
  proxy.decide = ({ method, path }) =>
    method === "PATCH" && path.includes("/nodes/retried") ? faults.pop() : undefined;
  const before = cluster.writesTo("retried").length;
  await fleet.editPolicy("retried", { advertise: [] });
  await fleet.valueBecomes("retried", DONGLE, "absent");
  await fleet.settle();

  assert.deepEqual(faults, []);
  const [write, ...others] = cluster.writesTo("retried").slice(before);
  assert.deepEqual(others, []);
  assert.equal(write.body.metadata.annotations["restock.dev/advertised"], null);
  assert.deepEqual(write.body.status, values({ [DONGLE]: null }));
});

test("nothing is written while nothing differs: 10000 is 10k, a heartbeat is no change, and neither is a restart", async (t) => {
  const CAAS = "nokia.k8s.io/shared_caas";
  const operator = await operatorFor(t, cluster);
  await advertisedNode(
    "quiet",
    { advertise: [{ name: CAAS, quantity: 10000 }], devicePlugins: [{ name: GPU }], gate: {} },
    { resources: { [GPU]: 2 } },
  );
  await fleet.settle();
  assert.equal(await fleet.value("quiet", CAAS), "10k/10k");
  const writes = () => [...cluster.writesTo("quiet"), ...cluster.writesTo("quiet", "noderesourcepolicies")].length;
  const before = writes();

  await fleet.kubeletWrites("quiet", { conditions: [{ type: "Ready", lastHeartbeatTime: "2030-01-01T00:00:00Z" }] });
  await fleet.settle();
  await operator.stop();
  await operatorFor(t, cluster);
  await fleet.settle();
  assert.equal(writes(), before);
});

test("a heartbeat causes no planning", async (t) => {
  const operator = await operatorFor(t, cluster, { args: ["--log-level=debug"] });
  await advertisedNode("beating");
  await fleet.settle();
  // A cache that catches up has every node planned again, at any time. That is another trigger.
  const plans = () =>
    operator.logs.filter(({ node, triggers }) => node === "beating" && triggers?.includes("node-changed")).length;
  const before = plans();
  for (let second = 10; second < 30; second++) {
    await fleet.kubeletWrites("beating", {
      conditions: [{ type: "Ready", lastHeartbeatTime: `2030-01-01T00:00:${second}Z` }],
      images: [{ names: [`image-${second}`] }],
    });
  }
  await fleet.settle();
  assert.equal(plans(), before);
  await fleet.label("beating", { seen: "yes" });
  await eventually(() => plans() > before);
});

test("other writers' conditions, annotations, taints, resources and fields survive concurrent writes", async (t) => {
  await operatorFor(t, cluster);
  await advertisedNode("shared", AT_ONCE);
  const features = canTest(t, "SupplementalGroupsPolicy") ? { supplementalGroupsPolicy: true } : undefined;
  await fleet.someoneWrites("shared", {
    features,
    volumesInUse: ["kubernetes.io/csi/disk"],
  });
  const rounds = Array.from({ length: 15 }, (_, index) => index);
  const inTurn = async (step) => {
    for (const round of rounds) await step(round);
  };
  await Promise.all([
    inTurn(async (round) => {
      await fleet.editPolicy("shared", { advertise: [{ name: DONGLE, quantity: 10 + round }] });
      await fleet.valueBecomes("shared", DONGLE, `${10 + round}/${10 + round}`);
    }),
    inTurn((round) =>
      fleet.someoneWrites("shared", {
        conditions: [{ type: `Other${round}`, status: "True" }],
        ...values({ [`other.io/r${round}`]: 1 }),
      }),
    ),
    inTurn((round) => fleet.annotate("shared", { [`other.io/a${round}`]: "kept" })),
    inTurn((round) => fleet.taint("shared", { key: `other.io/t${round}`, effect: "NoSchedule" })),
  ]);
  await fleet.deletePolicy("shared");
  await fleet.valueBecomes("shared", DONGLE, "absent");

  const node = await fleet.node("shared");
  for (const round of rounds) {
    assert.ok(node.status.conditions.some(({ type }) => type === `Other${round}`));
    assert.equal(valueIn(node, `other.io/r${round}`), "1/1");
    assert.equal(node.metadata.annotations[`other.io/a${round}`], "kept");
    assert.ok(node.spec.taints.some(({ key }) => key === `other.io/t${round}`));
  }
  assert.deepEqual([node.status.features, node.status.volumesInUse], [features, ["kubernetes.io/csi/disk"]]);
  assert.ok(cluster.writesTo("shared").every(({ verb, body }) => verb === "patch" && body.metadata.resourceVersion));
});

test("a Node with no status, no conditions or no boot ID is served like any other", async (t) => {
  await operatorFor(t, cluster);
  const odd = {
    bare: {},
    unconditioned: { status: values({ cpu: 1 }) },
    unbooted: { status: { nodeInfo: { machineID: "m" }, ...values({ [GPU]: 2 }) } },
  };
  for (const [name, rest] of Object.entries(odd))
    await api.create(NODES, { metadata: { name, labels: { pool: "odd" } }, ...rest });
  await fleet.addPolicy("odd", { ...FOUR, devicePlugins: [{ name: GPU }] });
  for (const name of Object.keys(odd)) await fleet.valueBecomes(name, DONGLE, "4/4");
  await fleet.reboot("unbooted");
  await fleet.settle();
  assert.equal(await fleet.value("unbooted", GPU), "2/2");
});

test("a new boot identity strips a plugin's value once, and the kubelet's later value stays", async (t) => {
  await operatorFor(t, cluster);
  await advertisedNode(
    "rebooted",
    { ...FOUR, devicePlugins: [{ name: "nvidia.com/gpu" }] },
    { resources: { "nvidia.com/gpu": 2 } },
  );
  assert.equal(await fleet.value("rebooted", "nvidia.com/gpu"), "2/2");
  const before = cluster.writesTo("rebooted").length;

  await fleet.kubeletWrites("rebooted", { nodeInfo: { bootID: "boot-2", machineID: "machine-2" } });
  await fleet.valueBecomes("rebooted", "nvidia.com/gpu", "0/0");
  await fleet.settle();
  const [strip, ...others] = cluster.writesTo("rebooted").slice(before);
  assert.deepEqual(others, []);
  assert.equal(strip.body.metadata.annotations["restock.dev/boot"], "boot-2/machine-2/system-rebooted");

  await fleet.pluginReports("rebooted", { "nvidia.com/gpu": 2 });
  await fleet.conditionBecomes("rebooted", "ExtendedResourcesReady", "True");
  assert.equal(await fleet.value("rebooted", "nvidia.com/gpu"), "2/2");
  assert.equal(await fleet.value("rebooted", DONGLE), "4/4");
});

test("plugins that fall to 110/0 with no new boot are all named in the condition, and no value is written", async (t) => {
  const names = ["kvm", "tun", "vhost-net"].map((device) => `devices.kubevirt.io/${device}`);
  const each = (amount) => Object.fromEntries(names.map((name) => [name, amount]));
  await operatorFor(t, cluster);
  await advertisedNode("virt", { devicePlugins: names.map((name) => ({ name })) }, { resources: each(110) });
  await fleet.kubeletWrites("virt", { allocatable: each("0") });
  const { message } = await fleet.conditionBecomes("virt", "ExtendedResourcesReady", "False");
  assert.equal(message, names.map((name) => `${name}: 0 of 110 allocatable`).join("; "));
  for (const name of names) assert.equal(await fleet.value("virt", name), "110/0");
});
