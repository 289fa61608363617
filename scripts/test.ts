// npm test [-- unit|cluster|kubelet|FILE ...] [--test-name-pattern=...]
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { text } from "node:stream/consumers";
import { lacksRoot } from "../harness/kubelet/isolation.ts";
import * as tools from "../harness/tools.ts";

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
    // Most of these must win a race with the kubelet. Those that need not run beside them, on the CPU that is left.
    concurrency: 1,
    background: /\/(helm|preflight|service|trial)\./,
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

async function runFiles(files, concurrency, isBackground) {
  if (files.length === 0) return "";
  const options = ["--test", "--test-reporter=spec", `--test-concurrency=${concurrency}`, "--test-timeout=900000"];
  const node = [process.execPath, "--import=tsx", ...options, ...flags, ...files];
  const [program, ...args] = isBackground ? ["nice", ...node] : node;
  const child = spawn(program, args, { stdio: ["inherit", isBackground ? "pipe" : "inherit", "inherit"] });
  const [[code], output] = await Promise.all([once(child, "exit"), isBackground ? text(child.stdout) : ""]);
  if (code !== 0) process.exitCode = 1;
  return output;
}

for (const { concurrency, files, background } of runs) {
  const foreground = files.filter((file) => !background?.test(file));
  const others = files.filter((file) => !foreground.includes(file));
  const outputs = await Promise.all([
    runFiles(foreground, concurrency, false),
    runFiles(others, concurrency, foreground.length > 0),
  ]);
  process.stdout.write(outputs.join(""));
}
