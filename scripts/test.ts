// npm test [-- SUITE|FILE ...] [--test-name-pattern=...]
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { lacksRoot } from "../harness/kubelet/isolation.ts";
import { scratchFolder } from "../harness/processes.ts";
import * as tools from "../harness/tools.ts";
import { nodeImage } from "../harness/vm/image.ts";

const controlPlane = () => [tools.kubernetes("kubectl"), tools.kubernetes("etcd"), tools.helm()];
const node = () => lacksRoot() || [tools.kubernetes("kubelet"), tools.containerRuntime()];
const image = () => lacksRoot() || [tools.buildah(), tools.node24()];

/** `minutes` are on two cores. A suite that `isOnRequest` runs only when it is named. */
const SUITES = {
  unit: { minutes: 1, concurrency: 2, processes: 6, needs: () => [] },
  cluster: { minutes: 7, concurrency: 4, needs: () => [controlPlane(), tools.prometheus("promtool"), tools.shells()] },
  kubelet: { minutes: 6, concurrency: 4, needs: () => [controlPlane(), node()] },
  release: {
    minutes: 2,
    concurrency: 3,
    isOnRequest: true,
    needs: () => [controlPlane(), node(), image(), tools.cosign(), tools.workflowLinters(), tools.node24()],
  },
  systemd: {
    minutes: 9,
    concurrency: 1,
    isOnRequest: true,
    needs: () => [controlPlane(), node(), image(), lacksRoot() || nodeImage()],
  },
};

const flags = process.argv.slice(2).filter((arg) => arg.startsWith("--"));
const wanted = process.argv.slice(2).filter((arg) => !arg.startsWith("--"));
const runs = Object.entries(SUITES)
  .map(([name, suite]) => {
    const isWhole = wanted.includes(name) || (wanted.length === 0 && !suite.isOnRequest);
    const files = readdirSync(`test/${name}`)
      .filter((file) => file.endsWith(".test.ts"))
      .map((file) => `test/${name}/${file}`);
    return { ...suite, name, files: files.filter((file) => isWhole || wanted.includes(file)) };
  })
  .filter(({ files }) => files.length > 0);
const unknown = wanted.filter((each) => !runs.some(({ name, files }) => name === each || files.includes(each)));
if (unknown.length > 0) {
  console.error(
    `There is no suite or test file ${unknown.join(", ")}. The suites are ${Object.keys(SUITES).join(", ")}.`,
  );
  process.exit(2);
}
if (wanted.length === 0) {
  const parts = runs.map(({ name, minutes }) => `${name} ${minutes}`).join(", ");
  console.log(
    `This takes about ${runs.reduce((sum, { minutes }) => sum + minutes, 0)} minutes on two cores: ${parts}.`,
  );
  console.log("To run a part: npm test -- unit, or npm test -- test/unit/wait.test.ts --test-name-pattern=boot\n");
}

await import("./build.js");
// Fetched up front: test files run side by side, and the kubelet's have no network.
for (const { needs } of runs) needs();

/** Loading a unit test's file takes longer than running it, so many share a process. */
function inProcesses(files, count) {
  const folder = scratchFolder();
  return Array.from({ length: count }, (_, part) => {
    const urls = files.filter((_, index) => index % count === part).map((file) => pathToFileURL(file));
    const entry = join(folder, `part-${part}.mjs`);
    writeFileSync(entry, urls.map((url) => `import ${JSON.stringify(url)};\n`).join(""));
    return entry;
  });
}

const totals = { pass: 0, fail: 0, cancelled: 0, skipped: 0 };
const tap = join(scratchFolder(), "tap");
for (const { concurrency, processes = Infinity, files: all } of runs) {
  const files = all.length > processes ? inProcesses(all, processes) : all;
  const options = [
    ...["--import=tsx", "--test", `--test-concurrency=${concurrency}`, "--test-timeout=900000"],
    ...["--test-reporter=spec", "--test-reporter-destination=stdout"],
    ...["--test-reporter=tap", `--test-reporter-destination=${tap}`],
  ];
  const [code] = await once(spawn(process.execPath, [...options, ...flags, ...files], { stdio: "inherit" }), "exit");
  if (code !== 0) process.exitCode = 1;
  for (const [, kind, count] of readFileSync(tap, "utf8").matchAll(/^# (pass|fail|cancelled|skipped) (\d+)$/gm))
    totals[kind] += Number(count);
}
const { pass, fail, cancelled, skipped } = totals;
const minutes = (performance.now() / 60_000).toFixed(1);
console.log(
  `\n${process.exitCode ? "FAILED" : "Passed"}: ${pass} passed, ${fail + cancelled} failed and ${skipped} skipped, in ${minutes} minutes (${runs.map(({ name }) => name).join(", ")}).`,
);
