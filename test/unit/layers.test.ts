import assert from "node:assert/strict";
import { copyFileSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { test } from "node:test";
import { run, scratchFolder } from "../../harness/processes.ts";

const LAYERS = ["cli", "controller", "stand-in", "kube", "telemetry", "plan", "kubelet", "api", "model"];
const DEPTHS = ["", "deep/", "deep/deeper/"];

/** Of these `[file, what it imports]` pairs, the ones that the project's linter refuses. */
async function refused(imports, rule = "noRestrictedImports") {
  const cwd = scratchFolder();
  copyFileSync("biome.json", join(cwd, "biome.json"));
  for (const [file, target] of imports) {
    mkdirSync(join(cwd, dirname(file)), { recursive: true });
    const path = target.startsWith("node:") ? target : relative(dirname(file), target);
    writeFileSync(
      join(cwd, file),
      `import type { X } from "${path.replace(/^(?=[\w-]+[./])/, "./")}";\nexport type Y = X;\n`,
    );
  }
  const flags = ["--vcs-enabled=false", "--reporter=github", "--max-diagnostics=none"];
  const { stdout } = await run(resolve("node_modules/.bin/biome"), ["lint", ...flags], { cwd });
  const lines = stdout.split("\n").filter((line) => line.includes(rule));
  return imports.filter(([file]) => lines.some((line) => line.includes(`${file},`)));
}

test("the linter refuses every import that points up, from any depth", async () => {
  const upward = LAYERS.flatMap((layer, index) =>
    LAYERS.slice(0, index).flatMap((above) =>
      DEPTHS.map((depth) => [`src/${layer}/${depth}${above}.ts`, `src/${above}/${depth}x.ts`]),
    ),
  );
  assert.deepEqual(await refused(upward), upward);
});

test("only run imports the controller, only tests import test/, and the pure layers do no I/O", async () => {
  const wrong = [
    ["src/cli/commands/status/command.ts", "src/controller/node/queue.ts"],
    ["src/cli/commands/plan/query.ts", "node:fs/promises"],
    ["src/cli/commands/discover/query-survey.ts", "src/kube/client.ts"],
    ["src/plan/gate/gates.ts", "node:fs"],
    ...["bench", "harness/soak", "scripts", "src/cli"].map((folder) => [`${folder}/a.ts`, "test/support/x.ts"]),
  ];
  const right = [
    ["src/cli/commands/run/command.ts", "src/controller/controller.ts"],
    ["src/plan/values/strip.ts", "src/model/node.ts"],
    ["bench/main.ts", "harness/api.ts"],
  ];
  assert.deepEqual(await refused([...wrong, ...right]), wrong);
});

test("nothing outside the planner imports past its index", async () => {
  const folders = ["cli", "cli/commands/plan", "cli/commands/run", "controller/node", "telemetry"];
  const wrong = folders.flatMap((folder) => [
    [`src/${folder}/a.ts`, "src/plan/patch.ts"],
    [`src/${folder}/query.ts`, "src/plan/gate/gates.ts"],
  ]);
  const right = [
    ...folders.map((folder) => [`src/${folder}/b.ts`, "src/plan/index.ts"]),
    ["src/cli/main.ts", "src/cli/commands/plan/command.ts"],
  ];
  assert.deepEqual(await refused([...wrong, ...right]), wrong);
});

test("the linter refuses a cycle, even of types", async () => {
  const cycle = [
    ["src/plan/gate/a.ts", "src/plan/pods/b.ts"],
    ["src/plan/pods/b.ts", "src/plan/gate/a.ts"],
  ];
  assert.deepEqual(await refused([...cycle, ["src/plan/c.ts", "src/plan/pods/b.ts"]], "noImportCycles"), cycle);
});
