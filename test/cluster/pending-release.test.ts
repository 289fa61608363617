import assert from "node:assert/strict";
import { test } from "node:test";
import { NODES, PODS } from "../../harness/api.ts";
import { DONGLE, GPU, podObject, recordsIn, valueIn, values } from "../../harness/objects.ts";
import { BUNDLE, NO_CONFIG, operatorFor, restock } from "../../harness/operator.ts";
import { start, stop } from "../../harness/processes.ts";
import { proxyFor } from "../../harness/proxy.ts";
import { becomes, eventually } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster();
const admin = (...args) => restock(cluster.kubeconfig, args);
const inPool = (pool) => ({ nodeSelector: { matchLabels: { pool } } });
const SPEC = {
  advertise: [{ name: DONGLE, quantity: 4 }],
  devicePlugins: [{ name: GPU }],
  gate: { onTimeout: "Hold" },
};
const HASTY = { ...SPEC, releaseAfterSeconds: 0 };

async function servedNode(name, spec) {
  await fleet.addNode(name, { resources: { [GPU]: 8 } });
  await fleet.addPolicy(name, spec);
  await fleet.statusOf(name, ({ readyNodes, confirmedPlugins }) => readyNodes === 1 && confirmedPlugins.length === 1);
}

for (const [name, make, exists] of [
  ["typo", () => fleet.editPolicy("typo", inPool("tpyo")), true],
  ["deleted", () => fleet.deletePolicy("deleted"), false],
  ["dropped", () => fleet.editPolicy("dropped", { advertise: null, devicePlugins: null }), true],
  ["unlabelled", () => fleet.label("unlabelled", { pool: null }), true],
]) {
  test(`a node whose policy is ${name} loses nothing across a restart and a reimage, is reported, and is released in time`, async (t) => {
    const first = await operatorFor(t, cluster);
    await servedNode(name, SPEC);
    const seen = new Set();
    t.after(await api.watch(NODES, ({ object }) => object.metadata.name === name && seen.add(valueIn(object, DONGLE))));
    await make();
    await becomes(() => first.metric(`restock_problems{policy="${name}",reason="ReleasePending"}`), 1);
    await first.logged(new RegExp(`"node":"${name}","reason":"ReleasePending"`));
    await becomes(async () => (await fleet.events(name, "ReleasePending")).length, 1);
    if (exists) {
      const { ready, problems } = await fleet.statusOf(name, (status) => status.ready.status === "False");
      assert.deepEqual([ready.reason, problems[0].node], ["ReleasePending", name]);
    }
    const { code, stdout } = await admin("status");
    assert.match(
      stdout,
      new RegExp(
        `ReleasePending: the policy ${name} .* at 2\\S+Z restock removes ${DONGLE}, stops setting ${GPU} to 0`,
      ),
    );
    assert.equal(code, 1);

    await first.stop();
    await fleet.kubeletWrites(name, { ...values({ [DONGLE]: 0 }), nodeInfo: { bootID: "reimaged" } });
    const second = await operatorFor(t, cluster, { clockShiftSeconds: 3000 });
    await fleet.valueBecomes(name, GPU, "0/0");
    await fleet.valueBecomes(name, DONGLE, "4/4");
    assert.ok(!seen.has("absent"));

    await second.stop();
    const third = await operatorFor(t, cluster, { clockShiftSeconds: 3600 });
    await fleet.valueBecomes(name, DONGLE, "absent");
    await eventually(async () => !(await third.metric(`restock_problems{policy="${name}",reason="ReleasePending"}`)));
    if (exists) await fleet.deletePolicy(name);
    await fleet.deleteNode(name);
  });
}

test("restock release ends a wait that is meant, on the nodes or for the policy that it names", async (t) => {
  const operator = await operatorFor(t, cluster);
  const moved = ["moved-1", "moved-2", "moved-3"];
  for (const name of moved) await fleet.addNode(name, { labels: { pool: "moved" }, resources: { [GPU]: 8 } });
  await fleet.addPolicy("moved", SPEC);
  await fleet.statusOf("moved", ({ readyNodes }) => readyNodes === 3);
  const dongles = () => Promise.all(moved.map((name) => fleet.value(name, DONGLE)));
  assert.match((await admin("release", "moved-1", "--yes")).stderr, /No release is pending/);
  await fleet.deletePolicy("moved");

  const listed = await admin("release", "--policy", "moved", "--dry-run");
  assert.match(listed.stdout, /^(moved-\d: the policy moved .* removes example.com\/dongle.*\n){3}$/);
  const [unasked, unnamed] = [await admin("release", "moved-1"), await admin("release", "--yes")];
  assert.deepEqual([listed.code, unasked.code, unnamed.code, await dongles()], [1, 2, 2, ["4/4", "4/4", "4/4"]]);

  assert.equal((await admin("release", "moved-1", "--yes")).code, 0);
  assert.deepEqual(await dongles(), ["absent", "4/4", "4/4"]);
  await fleet.annotate("moved-3", { "restock.dev/paused": "true" });
  assert.equal((await admin("release", "--policy", "moved", "--yes")).code, 1);
  assert.deepEqual(await dongles(), ["absent", "absent", "4/4"]);

  await operator.stop();
  await fleet.annotate("moved-3", { "restock.dev/paused": null });
  const unanswered = await admin("release", "moved-3", "--yes", "--timeout", "1");
  assert.match(unanswered.stderr, /the controller did not release moved-3/);
  assert.deepEqual(
    [unanswered.code, recordsIn(await fleet.node("moved-3")).includes("restock.dev/release-now")],
    [2, false],
  );
  for (const name of moved) await fleet.deleteNode(name);
});

test("a renamed policy takes its nodes over with no value written", async (t) => {
  await operatorFor(t, cluster);
  await servedNode("before", SPEC);
  const from = cluster.writesTo("before").length;
  await fleet.deletePolicy("before");
  await fleet.settle();
  await fleet.addPolicy("after", { ...SPEC, ...inPool("before") });
  await fleet.statusOf("after", ({ ready, readyNodes }) => ready.status === "True" && readyNodes === 1);
  assert.doesNotMatch(JSON.stringify(cluster.writesTo("before").slice(from)), /"capacity"|"taints"/);
  assert.doesNotMatch((await fleet.node("before")).metadata.annotations["restock.dev/state"], /releasing/);
});

test("with no wait, a held gate whose label blinks closes again, though the node is no longer new", async (t) => {
  await operatorFor(t, cluster, { clockShiftSeconds: 1000 });
  await servedNode("blinks", HASTY);
  await fleet.reboot("blinks");
  await becomes(() => fleet.gated("blinks"), true);
  await fleet.label("blinks", { pool: null });
  await becomes(() => fleet.gated("blinks"), false);
  await fleet.label("blinks", { pool: "blinks" });
  await becomes(() => fleet.gated("blinks"), true);
});

test("with no wait, a node that is reimaged during a typo is stripped when it is reverted, and cleanup removes a memory", async (t) => {
  const operator = await operatorFor(t, cluster);
  await servedNode("missed", HASTY);
  const release = async () => {
    await fleet.editPolicy("missed", inPool("msised"));
    await becomes(async () => recordsIn(await fleet.node("missed")), ["restock.dev/state"]);
  };
  await release();
  await fleet.reboot("missed");
  await fleet.settle();
  assert.equal(await fleet.value("missed", GPU), "8/8");
  await fleet.editPolicy("missed", inPool("missed"));
  await fleet.valueBecomes("missed", GPU, "0/0");

  await release();
  await operator.stop();
  assert.equal((await admin("cleanup", "--yes", "-l", "pool=missed")).code, 0);
  assert.deepEqual(recordsIn(await fleet.node("missed")), []);
});

test("a thousand long names under a pattern are stripped at a reboot", async (t) => {
  await operatorFor(t, cluster);
  const names = Array.from({ length: 1000 }, (_, index) => `akri.sh/${String(index).padStart(63, "x")}`);
  await fleet.addNode("crowded", { resources: Object.fromEntries(names.map((name) => [name, 1])) });
  await fleet.addPolicy("crowded", { devicePlugins: [{ name: "akri.sh/*", minimum: 0, pruneAfterSeconds: 600 }] });
  await fleet.statusOf("crowded", ({ readyNodes }) => readyNodes === 1);
  await fleet.reboot("crowded");
  await fleet.valueBecomes("crowded", names.at(-1), "0/0");
  await fleet.deleteNode("crowded");
});

test("a value that pods outgrow is never written, even at start-up", async (t) => {
  await fleet.addNode("outgrown");
  await fleet.addPod("holder", "outgrown", { requests: { [DONGLE]: 4 } });
  await fleet.addPolicy("outgrown", { advertise: [{ name: DONGLE, quantity: 2 }] });
  await operatorFor(t, cluster);
  await fleet.valueBecomes("outgrown", DONGLE, "4/4");
  await fleet.settle();
  assert.deepEqual(
    cluster.writesTo("outgrown").flatMap(({ body }) => body.status?.capacity?.[DONGLE] ?? []),
    ["4"],
  );
});

test("a request to release that fails, or is interrupted, is withdrawn, and a mistyped policy is an error", async (t) => {
  const operator = await operatorFor(t, cluster);
  await servedNode("asked", SPEC);
  await fleet.deletePolicy("asked");
  await eventually(async () => (await fleet.events("asked", "ReleasePending")).length);
  await operator.stop();
  const isAsked = async () => recordsIn(await fleet.node("asked")).includes("restock.dev/release-now");

  const proxy = await proxyFor(t, cluster);
  // The first look at the answer fails, and so does the first try to withdraw.
  let failures = 2;
  proxy.decide = async () => ((await isAsked()) && failures-- > 0 ? 503 : undefined);
  const failed = await restock(proxy.kubeconfig, ["release", "asked", "--yes"]);
  assert.deepEqual([failed.code, await isAsked()], [2, false]);
  assert.match(failed.stderr, /503/);

  const child = start(process.execPath, [BUNDLE, "--kubeconfig", cluster.kubeconfig, "release", "asked", "--yes"], {
    env: NO_CONFIG,
  });
  await eventually(isAsked);
  await stop(child, "SIGINT");
  assert.deepEqual([child.exitCode, await isAsked(), await fleet.value("asked", DONGLE)], [2, false, "4/4"]);

  const typo = await admin("release", "--policy", "aksed", "--yes");
  assert.deepEqual([typo.code, /no policy named "aksed"/.test(typo.stderr)], [2, true]);
});

test("cleanup leaves a value that a pod holds or waits for, until it is forced", async (t) => {
  const operator = await operatorFor(t, cluster);
  const names = ["holding", "awaited", "idle"];
  for (const name of names) await fleet.addNode(name, { labels: { pool: "licensed", name } });
  await fleet.addPolicy("licensed", { advertise: SPEC.advertise });
  await fleet.statusOf("licensed", ({ readyNodes }) => readyNodes === 3);
  await fleet.addPod("licensee", "holding", { requests: { [DONGLE]: 1 } });
  await api.create(PODS, podObject("queued", { requests: { [DONGLE]: 1 }, nodeSelector: { name: "awaited" } }));
  await operator.stop();
  const dongles = () => Promise.all(names.map((name) => fleet.value(name, DONGLE)));

  const { code, stdout } = await admin("cleanup", "-l", "pool=licensed", "--yes");
  assert.deepEqual([code, await dongles(), recordsIn(await fleet.node("holding"))], [0, ["4/4", "4/4", "absent"], []]);
  assert.match(stdout, /holding: example.com\/dongle stays, for default\/licensee; --force removes it/);
  assert.equal((await admin("cleanup", "-l", "pool=licensed", "--yes", "--force")).code, 0);
  assert.deepEqual(await dongles(), ["absent", "absent", "absent"]);
});
