import assert from "node:assert/strict";
import { once } from "node:events";
import { cpSync, existsSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { test } from "node:test";
import { restock } from "../../harness/operator.ts";
import { run, scratchFolder, start } from "../../harness/processes.ts";
import { kubernetes } from "../../harness/tools.ts";
import { becomes, eventually } from "../../harness/wait.ts";

// The demo builds the bundle, which other tests are running, so it gets a copy of the tree.
const cwd = scratchFolder();
for (const path of ["package.json", "src", "scripts", "harness", "examples", "crds", "charts"])
  cpSync(path, join(cwd, path), { recursive: true });
symlinkSync(resolve("node_modules"), join(cwd, "node_modules"));
const DEMO = ["scripts/with-deps.js", "scripts/demo.ts"];
const bare = { HOME: scratchFolder(), PATH: "/nonexistent" };

function processesNaming(text) {
  return readdirSync("/proc").filter((pid) => {
    try {
      return readFileSync(`/proc/${pid}/cmdline`, "utf8").includes(text);
    } catch {
      return false;
    }
  });
}

test("the demo shows each repair, stays up with --keep, and leaves nothing behind after Ctrl-C", async () => {
  const demo = start(process.execPath, [...DEMO, "--keep"], {
    cwd,
    env: { ...bare, KUBEBUILDER_ASSETS: dirname(kubernetes("etcd")) },
  });
  const output = [];
  for (const stream of [demo.stdout, demo.stderr]) stream.on("data", (chunk) => output.push(chunk));
  const kubeconfig = await eventually(
    () => /KUBECONFIG=(\S+)/.exec(output.join(""))?.[1] ?? assert.fail(output.join("")),
    { timeoutMs: 120_000 },
  );
  for (const expected of [
    /the nodes are simulated/,
    /before +example.com\/solver-licence absent\n +after +example.com\/solver-licence 4\/4 +\(\d+ ms\)/,
    /before +nvidia.com\/gpu 2\/2, no taint\n +after +nvidia.com\/gpu 0\/0, tainted/,
    /\$ kubectl label node gpu-1 hpc-\n +Warning: .*require the label hpc=true/,
    /KubeletRestartSafe False: .*week-old-job/,
    /kubectl label node gpu-1 hpc=true/,
  ]) {
    assert.match(output.join(""), expected);
  }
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
