// What the stand-in does before any kubelet comes, and its rule for leaving.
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
import http2 from "node:http2";
import { createServer } from "node:net";
import { join } from "node:path";
import { describe, test } from "node:test";
import { devicePlugin } from "../../harness/kubelet/device-plugin.ts";
import { dial, grpcCall, grpcMessage, strings } from "../../harness/kubelet/grpc.ts";
import { spawnStandIn } from "../../harness/kubelet/stand-in.ts";
import { DONGLE, GPU } from "../../harness/objects.ts";
import { BUNDLE, NO_CONFIG } from "../../harness/operator.ts";
import { must, scratchFolder } from "../../harness/processes.ts";
import { becomes } from "../../harness/wait.ts";
import { KUBELETS_OWN_NAMES } from "../../src/model/kubelet-names.ts";
import { quietNeededMs } from "../../src/stand-in/admission.ts";
import { covered, offersOf, readCheckpoint } from "../../src/stand-in/checkpoint.ts";

const entry = (ResourceName, DeviceIDs, PodUID = "uid-1") => ({
  PodUID,
  ContainerName: "main",
  ResourceName,
  DeviceIDs,
  AllocResp: "",
});
const checkpointOf = (PodDeviceEntries) =>
  JSON.stringify({ Data: { PodDeviceEntries, RegisteredDevices: {} }, Checksum: 1 });

/** A kubelet's folders, in which a pod holds a GPU, and a `systemd-notify` that notes its arguments. */
function folders(checkpoint = checkpointOf([entry(GPU, { "-1": ["device-0"] })])) {
  const root = scratchFolder();
  const [plugins, registry, notes] = ["device-plugins", "plugins_registry", "notes"].map((name) => join(root, name));
  for (const folder of [plugins, registry]) mkdirSync(folder);
  const file = join(plugins, "kubelet_internal_checkpoint");
  if (checkpoint !== null) writeFileSync(file, checkpoint);
  writeFileSync(join(root, "systemd-notify"), `#!/bin/sh\necho "$@" >> ${notes}\n`, { mode: 0o755 });
  const env = { ...NO_CONFIG, PATH: `${root}:${NO_CONFIG.PATH}`, NOTIFY_SOCKET: join(root, "notify") };
  return {
    plugins,
    registry,
    file,
    notified: () => readFileSync(notes, "utf8"),
    async start(t, options = {}) {
      const standIn = await spawnStandIn([`--device-plugins-dir=${plugins}`, "--resource=example.com/*"], {
        env,
        ...options,
      });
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

describe("it says why it stands aside, lets the kubelet start and leaves the folder as it was", {
  concurrency: 2,
}, () => {
  const CASES = {
    "a corrupt checkpoint": [/is corrupt: it is not JSON/, ({ file }) => writeFileSync(file, '{"Data":{"PodDev')],
    "an unknown format": [
      /unknown format: see Data.PodDeviceEntries.0.DeviceIDs/,
      ({ file }) => writeFileSync(file, checkpointOf([entry(GPU, ["a"])])),
    ],
    "an empty checkpoint": [/is empty/, ({ file }) => writeFileSync(file, "")],
    "a huge checkpoint": [/is too large: 4294967296 bytes/, ({ file }) => truncateSync(file, 2 ** 32)],
    "a pipe for a checkpoint": [/is not a regular file/, ({ file }) => must("mkfifo", [file]), null],
    "no checkpoint": [/there is no checkpoint/, () => {}, null],
    "no pod with a device": [/no pod holds a device/, () => {}, checkpointOf(null)],
    "no right to the folder": [/EACCES.*restock-stand-in/, ({ plugins }) => chmodSync(plugins, 0o500)],
    "a running kubelet": [
      /the kubelet is already running/,
      ({ plugins }, t) => listenAt(t, join(plugins, "kubelet.sock")),
    ],
    "a plugin": [
      /already listening at .*device-plugins\/any.sock/,
      ({ plugins }, t) => listenAt(t, join(plugins, "any.sock")),
    ],
    "a plugin in the registry": [
      /already listening at .*plugins_registry/,
      ({ registry }) => devicePlugin(GPU, 1, { folder: registry }).listen(),
    ],
  };
  for (const [name, [reason, arrange, checkpoint]] of Object.entries(CASES)) {
    test(name, async (t) => {
      const node = folders(checkpoint);
      await arrange(node, t);
      const before = readdirSync(node.plugins);
      const standIn = await node.start(t, { command: [...WITHOUT_OVERRIDE, process.execPath, BUNDLE] });
      assert.equal(await standIn.exited(), 0);
      chmodSync(node.plugins, 0o700);
      assert.match(standIn.all("stood-aside")[0].reason, reason);
      assert.deepEqual([node.notified(), readdirSync(node.plugins)], ["--ready\n", before]);
    });
  }
});

test("the sockets of the last boot, storage drivers and other resources' plugins do not stop it", async (t) => {
  const node = folders(checkpointOf([entry(GPU, { 0: ["a"], 1: ["a"], "-1": ["b"] })]));
  const saved = readFileSync(node.file, "utf8");
  mkdirSync(join(node.plugins, "restock-stand-in"));
  const server = await listenAt(t, join(node.plugins, "old"));
  for (const name of ["kubelet.sock", "gpu.sock", "restock-stand-in/0.sock", "../plugins_registry/gpu.sock"])
    linkSync(join(node.plugins, "old"), join(node.plugins, name));
  await once(server.close(), "close");
  await devicePlugin("csi.example.com", 0, { folder: node.registry, type: "CSIPlugin" }).listen();
  await devicePlugin(DONGLE, 1, { folder: node.registry }).listen();

  const standIn = await node.start(t);
  assert.deepEqual(standIn.all("listening")[0]?.resources, [GPU]);
  await becomes(node.notified, "--ready\n");

  const socket = join(node.plugins, "restock-stand-in/0.sock");
  for (const method of ["Allocate", "PreStartContainer"])
    await assert.rejects(grpcCall(await dial(socket), `/v1beta1.DevicePlugin/${method}`, []), /not%20up%20yet/);
  const connection = await dial(socket);
  const session = http2.connect("http://localhost", { createConnection: () => connection });
  const headers = {
    ":method": "POST",
    ":path": "/v1beta1.DevicePlugin/ListAndWatch",
    "content-type": "application/grpc",
  };
  const [list] = await once(session.request(headers).end(grpcMessage([])), "data");
  session.destroy();
  const topology = [3, [0, 1].map((numaNode) => [1, [[1, numaNode]]])];
  assert.deepEqual(
    list,
    grpcMessage([
      [1, [...strings("a", "Healthy"), topology]],
      [1, strings("b", "Healthy")],
    ]),
  );

  const second = await node.start(t);
  assert.equal(await second.exited(), 0);
  assert.equal(second.all("stood-aside")[0].reason, "another stand-in is running");
  assert.deepEqual([existsSync(socket), readFileSync(node.file, "utf8")], [true, saved]);
});

test("it offers each held device once, and never a name that is the kubelet's own", () => {
  const { file } = folders(
    checkpointOf([
      entry(GPU, { "-1": ["a", "b"] }),
      entry(GPU, { "-1": ["b", "c"] }, "uid-2"),
      entry(DONGLE, null),
      entry("example.org/other", { "-1": ["d"] }),
      ...KUBELETS_OWN_NAMES.map((name) => entry(name, { "-1": ["e"] })),
    ]),
  );
  const declared = ["example.com/*", ...KUBELETS_OWN_NAMES.map((name) => name.replace(/\/.*/, "/*"))];
  const offers = offersOf(covered(readCheckpoint(file), declared));
  assert.deepEqual(
    [...offers].map(([name, devices]) => [name, devices.map(({ id }) => id)]),
    [[GPU, ["a", "b", "c"]]],
  );
});

describe("how long the list of pods must stand still", () => {
  const pod = (name, ...ids) => ({ namespace: "default", name, devices: [{ container: "main", resource: GPU, ids }] });
  const saved = (podUID, id, container = "main") => ({
    podUID,
    container,
    resource: GPU,
    devices: [{ id, numaNodes: [] }],
  });
  const NEVER = Number.POSITIVE_INFINITY;
  for (const [name, pods, allocations, expected] of [
    ["no pod yet", [], [saved("uid-1", "a")], NEVER],
    ["only static pods", [pod("etcd-n1"), pod("gpu-n1", "a")], [saved("0123abcd", "a")], NEVER],
    ["every holder", [pod("etcd-n1"), pod("job", "a")], [saved("uid-1", "a")], 250],
    ["a holder that is named like a static pod", [pod("job-n1", "a")], [saved("uid-1", "a")], 250],
    ["a holder with an init container too", [pod("job", "a")], [saved("uid-1", "a", "init"), saved("uid-1", "a")], 250],
    ["a holder is missing", [pod("job", "a")], [saved("uid-1", "a"), saved("uid-2", "b")], 1000],
    ["any pod after a reimage", [pod("proxy")], [], 250],
  ])
    test(name, () => assert.equal(quietNeededMs(pods, allocations, "n1"), expected));
});

test("no other command loads gRPC", async () => {
  const probe =
    'data:text/javascript,process.on("exit", () => console.log(process.moduleLoadList.includes("NativeModule http2")))';
  const loadsHttp2 = async (...args) =>
    (await must(process.execPath, ["--import", probe, BUNDLE, ...args], { env: NO_CONFIG })).endsWith("true\n");
  const standIn = ["stand-in", `--resource=${GPU}`, `--device-plugins-dir=${scratchFolder()}`];
  assert.deepEqual(await Promise.all([loadsHttp2("--help"), loadsHttp2(...standIn)]), [false, true]);
});
