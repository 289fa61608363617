// What the stand-in does without a real kubelet: before one comes, beside an imitation of 1.37's, and its pure rules.
import assert from "node:assert/strict";
import { once } from "node:events";
import {
  chmodSync,
  existsSync,
  linkSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { describe, test } from "node:test";
import { devicePlugin } from "../../harness/kubelet/device-plugin.ts";
import { grpcMessage, PREFIX_BYTES, strings } from "../../harness/kubelet/grpc.ts";
import { imitateKubelet137 } from "../../harness/kubelet/imitation.ts";
import { STAND_IN, spawnStandIn } from "../../harness/kubelet/stand-in.ts";
import { DONGLE, GPU } from "../../harness/objects.ts";
import { BUNDLE, NO_CONFIG, STAND_IN_BUNDLE } from "../../harness/operator.ts";
import { must, scratchFolder } from "../../harness/processes.ts";
import { becomes, eventually } from "../../harness/wait.ts";
import { KUBELETS_OWN_NAMES } from "../../src/model/kubelet-names.ts";
import { quietNeededMs } from "../../src/stand-in/admission.ts";
import { offersOf, tryCheckpoint } from "../../src/stand-in/checkpoint.ts";
import { deviceList } from "../../src/stand-in/protocol.ts";
import { mayServe } from "../../src/stand-in/real-plugins.ts";

const entry = (ResourceName, DeviceIDs, PodUID = "uid-1") => ({
  PodUID,
  ContainerName: "main",
  ResourceName,
  DeviceIDs,
  AllocResp: "",
});
const checkpointOf = (PodDeviceEntries, RegisteredDevices = {}) =>
  JSON.stringify({ Data: { PodDeviceEntries, RegisteredDevices }, Checksum: 1 });

/** A kubelet's folders, in which a pod holds a GPU. */
function folders(checkpoint = checkpointOf([entry(GPU, { "-1": ["device-0"] })])) {
  const root = scratchFolder();
  const [plugins, registry, ready] = ["device-plugins", "plugins_registry", "ready"].map((name) => join(root, name));
  for (const folder of [plugins, registry]) mkdirSync(folder);
  const file = join(plugins, "kubelet_internal_checkpoint");
  if (checkpoint !== null) writeFileSync(file, checkpoint);
  return {
    plugins,
    registry,
    file,
    letsKubeletStart: () => existsSync(ready),
    async start(t, options = {}) {
      const flags = [`--device-plugins-dir=${plugins}`, `--kubelet-root-dir=${root}`, "--resource=example.com/*"];
      const standIn = await spawnStandIn(flags, { env: { ...NO_CONFIG, RESTOCK_READY_FILE: ready }, ...options });
      t.after(() => standIn.stop());
      return standIn;
    },
  };
}

async function listenAt(t, path) {
  const server = createServer((socket) => socket.destroy());
  await once(server.listen(path), "listening");
  t.after(() => server.close());
  return server;
}

// Root may write anywhere, unless it lacks the capability to, as it does under the unit.
const WITHOUT_OVERRIDE =
  process.getuid() === 0 ? ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] : [];

describe("it says why it does nothing, lets the kubelet start and leaves the folder as it was", {
  concurrency: 2,
}, () => {
  const longIds = Array.from({ length: 50_000 }, (_, index) => String(index).padEnd(80, "x"));
  const CASES = {
    "a corrupt checkpoint": [/^aside .* is corrupt: it is not JSON/, ({ file }) => writeFileSync(file, '{"Data":{"Po')],
    "an unknown format": [/^aside .*unknown format: see DeviceIDs/, () => {}, checkpointOf([entry(GPU, ["a"])])],
    "a list for a checkpoint": [/^aside .*unknown format: see its top level/, () => {}, "[]"],
    "an empty checkpoint": [/^aside .* is empty/, () => {}, ""],
    "a huge checkpoint": [/^aside .* is too large: 4294967296 bytes/, ({ file }) => truncateSync(file, 2 ** 32)],
    "a pipe for a checkpoint": [/^aside .* is not a regular file/, ({ file }) => must("mkfifo", [file]), null],
    "more devices than a kubelet takes": [/^aside .* do not fit/, () => {}, checkpointOf([entry(GPU, { 0: longIds })])],
    "no checkpoint": [/^idle/, () => {}, null],
    "no pod with a device": [/^idle/, () => {}, checkpointOf(null)],
    "no right to the folder": [/^aside EACCES.*restock-stand-in/, ({ plugins }) => chmodSync(plugins, 0o500)],
  };
  for (const [name, [expected, arrange, checkpoint]] of Object.entries(CASES)) {
    test(name, async (t) => {
      const node = folders(checkpoint);
      await arrange(node);
      const before = readdirSync(node.plugins);
      const standIn = await node.start(t, { command: [...WITHOUT_OVERRIDE, process.execPath, STAND_IN_BUNDLE] });
      await eventually(node.letsKubeletStart);
      chmodSync(node.plugins, 0o700);
      await imitateKubelet137(node.plugins);
      assert.equal(await standIn.exited(), 0);
      const [{ outcome, reason }] = standIn.all("stood-aside");
      assert.match(`${outcome} ${reason}`, expected);
      assert.deepEqual(readdirSync(node.plugins), [...before, "kubelet.sock"].sort());
    });
  }
});

test("the sockets of the last boot, storage drivers and other resources' plugins do not stop it", async (t) => {
  const node = folders();
  const saved = readFileSync(node.file, "utf8");
  mkdirSync(join(node.plugins, "restock-stand-in"));
  const server = await listenAt(t, join(node.plugins, "old"));
  for (const name of ["gpu.sock", "restock-stand-in/0.sock", "../plugins_registry/gpu.sock"])
    linkSync(join(node.plugins, "old"), join(node.plugins, name));
  await once(server.close(), "close");
  await devicePlugin("csi.example.com", 0, { folder: node.registry, type: "CSIPlugin" }).listen();
  await devicePlugin(DONGLE, 1, { folder: node.registry }).listen();
  const standIn = await node.start(t);

  const second = await node.start(t);
  assert.equal(await second.exited(), 0);
  assert.equal(second.all("stood-aside")[0].reason, "another stand-in is running");

  const kubelet = await imitateKubelet137(node.plugins);
  await becomes(() => [GPU, STAND_IN].map(kubelet.allocatable), [1, 1]);
  await assert.rejects(kubelet.allocate(GPU), /the device plugin for example.com\/gpu is not up yet/);
  await standIn.logged("left");
  assert.equal(readFileSync(node.file, "utf8"), saved);
});

test("it does not answer beside a socket that the kubelet never accounts for, and names it", async (t) => {
  const node = folders();
  const standIn = await node.start(t);
  await listenAt(t, join(node.plugins, "odd.sock"));
  (await imitateKubelet137(node.plugins)).admit();
  const { outcome, reason } = await standIn.logged("stood-aside");
  assert.deepEqual([outcome, standIn.all("registering")], ["aside", []]);
  assert.match(reason, /odd.sock might have served example.com\/gpu/);
});

describe("an imitation of the kubelet of 1.37 falls back on the stand-in once the real plugin has gone", () => {
  async function replacedDuringTurn(t) {
    const node = folders();
    const standIn = await node.start(t);
    const kubelet = await imitateKubelet137(node.plugins);
    await standIn.logged("list-sent");
    const plugin = devicePlugin(GPU, 8, { folder: node.plugins });
    await plugin.register();
    kubelet.admit();
    await becomes(() => [GPU, STAND_IN].map(kubelet.allocatable), [8, 0]);
    await kubelet.allocate(GPU);
    assert.deepEqual(standIn.all("hung-up"), []);
    return { node, standIn, kubelet, plugin };
  }

  test("so it hangs up when that socket goes", async (t) => {
    const { standIn, kubelet, plugin } = await replacedDuringTurn(t);
    plugin.stop();
    await becomes(() => kubelet.allocatable(GPU), 0);
    assert.equal(await standIn.exited(), 0);
  });

  test("or, if another socket leaves that in doubt, when the kubelet calls it", async (t) => {
    const { node, standIn, kubelet, plugin } = await replacedDuringTurn(t);
    await listenAt(t, join(node.plugins, "odd.sock"));
    plugin.stop();
    await eventually(async () => {
      await kubelet.allocate(GPU).catch(() => {});
      return kubelet.allocatable(GPU) === 0;
    });
    assert.match((await standIn.logged("hung-up")).msg, /the kubelet has no other plugin for it/);
  });
});

test("its devices have an empty topology, or each NUMA node twice", () => {
  const { file } = folders(checkpointOf([entry(GPU, { 0: ["a"], 1: ["a"], "-1": ["b"] })]));
  const offers = offersOf(tryCheckpoint(file).checkpoint, { resources: [GPU], refuseAfterReimage: [] });
  const device = (id, ...nodes) => [1, [...strings(id, "Healthy"), [3, nodes.map((node) => [1, [[1, node]]])]]];
  assert.deepEqual(
    Buffer.from(deviceList(offers.get(GPU))),
    grpcMessage([device("a", 0, 1, 0, 1), device("b")]).subarray(PREFIX_BYTES),
  );
});

test("it offers each held device once, refuses a name that the node may have had, and leaves other names alone", () => {
  const held = [
    entry(GPU, { "-1": ["a", "b"] }),
    entry(GPU, { "-1": ["b", "c"] }, "uid-2"),
    entry(DONGLE, null),
    entry("example.org/other", { "-1": ["d"] }),
    ...[...KUBELETS_OWN_NAMES, STAND_IN].map((name) => entry(name, { "-1": ["e"] })),
  ];
  const { checkpoint } = tryCheckpoint(folders(checkpointOf(held, { [GPU]: ["a"], "a.io/known": null })).file);
  const wanted = {
    resources: [GPU, ...KUBELETS_OWN_NAMES, STAND_IN].map((name) => name.replace(/\/.*/, "/*")),
    refuseAfterReimage: [GPU, "a.io/known", "a.io/unknown"],
  };
  const offered = (from) =>
    [...offersOf(from, wanted)].map(([name, devices]) => `${name}:${devices.map(({ id }) => id)}`);
  assert.deepEqual(offered(checkpoint), [`${GPU}:a,b,c`, "a.io/known:"]);
  assert.deepEqual(offered(undefined), [`${GPU}:`, "a.io/known:", "a.io/unknown:"]);
});

describe("the sockets that may serve the GPUs", () => {
  const [a, b] = [{ path: "a" }, { path: "b" }];
  for (const [name, sockets, shown, expected] of [
    ["one that shows nothing", [a], [], ["a"]],
    ["not one that shows another name", [a], [DONGLE], []],
    ["one that shows the GPUs", [a], [GPU], ["a"]],
    ["either of two, while one shows nothing", [a, b], [DONGLE], ["a", "b"]],
    ["not one that says it is for another name", [{ ...a, resource: DONGLE }], [], []],
    ["one that says it is for them", [{ ...a, resource: GPU }, b], [DONGLE], ["a"]],
    ["one beside a socket that has said which name is its own", [{ ...a, resource: DONGLE }, b], [DONGLE], ["b"]],
  ])
    test(name, () => assert.deepEqual(mayServe(GPU, sockets, shown), expected));
});

describe("how long the list of pods must stand still", () => {
  const pod = (name, ...ids) => ({ namespace: "default", name, devices: [{ container: "main", resource: GPU, ids }] });
  const held = (podUID, id, container = "main") => ({
    podUID,
    container,
    resource: GPU,
    devices: [{ id, numaNodes: [] }],
  });
  const NEVER = Number.POSITIVE_INFINITY;
  const [job, staticJob, inInit] = [held("uid-1", "a"), held("0123abcd", "a"), held("uid-1", "a", "init")];
  for (const [name, pods, saved, expected, more = {}] of [
    ["no pod yet", [], [job], NEVER],
    ["only static pods", [pod("etcd-node-1"), pod("gpu-node-1", "a")], [staticJob], NEVER],
    ["every holder", [pod("etcd-n1"), pod("job", "a")], [job], 250],
    ["a holder that is named like a static pod", [pod("job-n1", "a")], [job], 250],
    ["a holder with an init container too", [pod("job", "a")], [inInit, job], 250],
    ["a holder is missing", [pod("job", "a")], [job, held("uid-2", "b")], 1000],
    ["a holder was given up", [], [job], 250, { remaining: new Set() }],
    ["an init container's holder may be static", [pod("job-0")], [inInit], NEVER],
    ["until the kubelet asks for its device", [pod("job-0")], [inInit], 1000, { asked: new Set([GPU]) }],
    ["which a static pod may have done", [], [staticJob, held("uid-2", "b")], NEVER, { asked: new Set([GPU]) }],
    ["after a reimage, pods that cannot all be static", [pod("etcd-n1"), pod("proxy-x7k2p")], [], 250],
  ])
    test(name, () => {
      const signs = { pods, saved, remaining: new Set(saved.map(({ podUID }) => podUID)), asked: new Set(), ...more };
      assert.equal(quietNeededMs(signs), expected);
    });
});

test("no other command loads HTTP/2", async () => {
  const probe =
    'data:text/javascript,process.on("exit", () => console.log(process.moduleLoadList.includes("NativeModule http2")))';
  const loadsHttp2 = async (...args) =>
    (await must(process.execPath, ["--import", probe, BUNDLE, ...args], { env: NO_CONFIG })).endsWith("true\n");
  const standIn = ["stand-in", `--resource=${GPU}`, `--device-plugins-dir=${join(scratchFolder(), "x".repeat(108))}`];
  assert.deepEqual(await Promise.all([loadsHttp2("--help"), loadsHttp2(...standIn)]), [false, true]);
});
