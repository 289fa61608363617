// npm test [-- unit|cluster|kubelet|systemd|FILE ...] [--test-name-pattern=...]
// The suite `systemd` runs only when it is named, as `npm run test:systemd` does.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { lacksRoot } from "../harness/kubelet/isolation.ts";
import * as tools from "../harness/tools.ts";
import { nodeImage } from "../harness/vm/image.ts";

const SUITES = {
  unit: { concurrency: 2, needs: () => [] },
  cluster: {
    concurrency: 3,
    needs: () => [
      tools.kubernetes("kubectl"),
      tools.kubernetes("etcd"),
      tools.helm(),
      tools.prometheus("promtool"),
      tools.shells(),
      tools.cosign(),
      tools.workflowLinters(),
      tools.node24(),
    ],
  },
  kubelet: {
    concurrency: 3,
    needs: () =>
      lacksRoot() || [
        tools.kubernetes("kubelet"),
        tools.containerRuntime(),
        tools.helm(),
        tools.buildah(),
        tools.node24(),
      ],
  },
  systemd: {
    concurrency: 1,
    isOnRequest: true,
    needs: () =>
      lacksRoot() || [
        tools.kubernetes("kubelet"),
        tools.containerRuntime(),
        tools.helm(),
        tools.buildah(),
        tools.node24(),
        nodeImage(),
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
      .filter((file) => (wanted.length === 0 && !suite.isOnRequest) || wanted.includes(name) || wanted.includes(file)),
  }))
  .filter(({ files }) => files.length > 0);
if (runs.length === 0) throw new Error(`no test matches ${wanted.join(", ")}`);

await import("./build.js");
// Fetched up front: test files run side by side, and the kubelet's have no network.
for (const { needs } of runs) needs();

for (const { concurrency, files } of runs) {
  const options = ["--test", "--test-reporter=spec", `--test-concurrency=${concurrency}`, "--test-timeout=900000"];
  const child = spawn(process.execPath, ["--import=tsx", ...options, ...flags, ...files], { stdio: "inherit" });
  const [code] = await once(child, "exit");
  if (code !== 0) process.exitCode = 1;
}
