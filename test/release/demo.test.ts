import assert from "node:assert/strict";
import { once } from "node:events";
import { cpSync, existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { restock } from "../../harness/operator.ts";
import { must, run, scratchFolder, start } from "../../harness/processes.ts";
import { kubernetes } from "../../harness/tools.ts";
import { becomes, eventually } from "../../harness/wait.ts";

// The demo builds the bundle, which other tests are running, so it gets a copy of the tree. Under root it runs as nobody,
// who may be able to read neither the checkout nor the cache.
const cwd = scratchFolder();
const assets = join(cwd, "assets");
await must("cp", [
  "-a",
  "package.json",
  "Dockerfile",
  "src",
  "scripts",
  "harness",
  "crds",
  "charts",
  "examples",
  "node_modules",
  cwd,
]);
for (const program of ["etcd", "kube-apiserver", "kubectl"])
  cpSync(kubernetes(program), join(assets, program), { dereference: true });
const node = join(assets, "node");
cpSync(process.execPath, node);
const user = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : {};
if (user.uid) await must("chown", ["-hR", `${user.uid}:${user.gid}`, cwd]);
const DEMO = ["scripts/with-deps.js", "scripts/demo.ts"];
const bare = { HOME: join(cwd, "home"), PATH: "/nonexistent" };

function processesNaming(text) {
  return readdirSync("/proc").filter((pid) => {
    try {
      return readFileSync(`/proc/${pid}/cmdline`, "utf8").includes(text);
    } catch {
      return false;
    }
  });
}

test("as a user other than root, the demo shows the way in, each failure and a harmless typo, stays up with --keep, and leaves nothing behind after Ctrl-C", async (t) => {
  const demo = start(node, [...DEMO, "--keep"], {
    ...user,
    cwd,
    env: { ...bare, KUBEBUILDER_ASSETS: assets },
  });
  t.after(() => demo.kill("SIGINT"));
  const output = [];
  for (const stream of [demo.stdout, demo.stderr]) stream.on("data", (chunk) => output.push(chunk));
  const kubeconfig = await eventually(
    () => /KUBECONFIG=(\S+)/.exec(output.join(""))?.[1] ?? assert.fail(output.join("")),
    { timeoutMs: 120_000 },
  );
  const [opening, ...steps] = output.join("").split(/^\d\. /m);
  assert.match(opening, /the nodes are simulated/);
  const kept = /gpu-1 has example.com\/licence 4\/4, nvidia.com\/gpu 2\/2.*\n +gpu-2 has example.com\/licence 4\/4/;
  const expected = [
    [/\$ restock preflight --event reboot\n.*default\/training +UnexpectedAdmissionError/s],
    [/stand-in .* needs a real node/],
    [
      /all-plugins created.*\$ restock status\n +POLICY.*at a reimage: 2 of 2 nodes.*\$ restock discover.*example.com\/licence/s,
    ],
    [/before +nvidia.com\/gpu 2\/2, no taint\n +after +nvidia.com\/gpu 0\/0, tainted/, /after .* 2\/2, no taint/],
    [/before +example.com\/licence absent\n +after +example.com\/licence 4\/4 +\(\d+ ms\)/],
    [
      /\$ kubectl label node gpu-1 hpc-\n +Warning: .*hpc=true/,
      /after +KubeletRestartSafe False: .*week-old-job.*kubectl label node gpu-1 hpc=true.*after +KubeletRestartSafe True/s,
    ],
    [/"pool":"gpi".*\$ restock status.*licence +- +4\/4.*ReleasePending on 2 nodes/s, kept],
    [/\$ restock status\n +POLICY.*\n +all-plugins .*\n +gpu +2 +2 /, kept],
  ];
  assert.equal(steps.length, expected.length);
  for (const [index, step] of steps.entries()) for (const pattern of expected[index]) assert.match(step, pattern);
  assert.equal((await restock(kubeconfig, ["preflight", "gpu-2"])).code, 0);
  assert.equal(processesNaming(dirname(kubeconfig)).length, 3);

  demo.kill("SIGINT");
  await once(demo, "exit");
  await becomes(() => processesNaming(dirname(kubeconfig)), []);
  assert.ok(!existsSync(dirname(kubeconfig)) && !existsSync(join(bare.HOME, ".kube")));
});

test("with neither micromamba nor KUBEBUILDER_ASSETS, the demo says how to get the binaries", async () => {
  const { code, stderr } = await run(process.execPath, DEMO, { cwd, env: bare });
  assert.match(stderr, /Install micromamba .* or set KUBEBUILDER_ASSETS/);
  assert.equal(code, 1);
});
