// npm test [-- unit|cluster|kubelet|FILE ...] [--test-name-pattern=...]
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { lacksRoot } from "../harness/kubelet/isolation.ts";
import * as tools from "../harness/tools.ts";

// The kubelet tests measure a race, so they get the machine to themselves.
const SUITES = {
  unit: { concurrency: 2, needs: () => [] },
  cluster: {
    concurrency: 2,
    needs: () => [tools.kubernetes("kubectl"), tools.kubernetes("etcd"), tools.helm(), tools.prometheus("promtool")],
  },
  kubelet: {
    concurrency: 1,
    needs: () =>
      lacksRoot() || [
        tools.kubernetes("kubelet"),
        tools.containerRuntime(),
        tools.helm(),
        tools.buildah(),
        tools.node24(),
      ],
  },
};

const flags = process.argv.slice(2).filter((arg) => arg.startsWith("--"));
const wanted = process.argv.slice(2).filter((arg) => !arg.startsWith("--"));
const runs = Object.entries(SUITES)
  .map(([name, suite]) => ({
    ...suite,
    files: readdirSync(`test/${name}`)
      .filter((file) => file.endsWith(".test.ts"))
      .map((file) => `test/${name}/${file}`)
      .filter((file) => wanted.length === 0 || wanted.includes(name) || wanted.includes(file)),
  }))
  .filter(({ files }) => files.length > 0);
if (runs.length === 0) throw new Error(`no test matches ${wanted.join(", ")}`);

await import("./build.js");
// Fetched up front: test files run side by side, and the kubelet's have no network.
for (const { needs } of runs) needs();

for (const { concurrency, files } of runs) {
  const args = [
    "--import=tsx",
    "--test",
    "--test-reporter=spec",
    `--test-concurrency=${concurrency}`,
    "--test-timeout=900000",
    ...flags,
    ...files,
  ];
  if (spawnSync(process.execPath, args, { stdio: "inherit" }).status !== 0) process.exitCode = 1;
}
