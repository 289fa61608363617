// Holds the imports to the table below. `npm run lint` runs it.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";

const PURE = "node:util src/model/ src/api/ src/kubelet/";
const ABOVE_THE_PLAN = `${PURE} src/plan/index src/kube/ src/telemetry/ node:`;

/** What the files whose path matches may import, beside packages and their own folder of `src`. The first row counts. */
const MAY_IMPORT = [
  ["src/model/", "node:util package.json"],
  ["src/api/", "node:util src/model/"],
  ["src/kubelet/", PURE],
  ["src/plan/", `${PURE} node:crypto`],
  ["src/telemetry/", "node: src/model/"],
  ["src/kube/", "node: src/model/ src/telemetry/"],
  ["src/(stand-in|controller)/", ABOVE_THE_PLAN],
  ["src/cli/commands/[^/]+/query", `${PURE} src/plan/index`],
  ["src/cli/commands/run/", `${ABOVE_THE_PLAN} src/controller/`],
  ["src/cli/", `${ABOVE_THE_PLAN} src/stand-in/`],
  ["harness/", "node: harness/ package.json"],
  ["(bench|scripts)/", "node: src/ bench/ harness/ scripts/ package.json"],
];

const files = ["src", "bench", "harness", "scripts"].flatMap((folder) =>
  readdirSync(folder, { recursive: true }).map((file) => join(folder, file)),
);
for (const file of files.filter((each) => /\.[jt]s$/.test(each))) {
  const [, allowed = ""] = MAY_IMPORT.find(([path]) => new RegExp(`^${path}`).test(file)) ?? [];
  const prefixes = [...allowed.split(" "), /^src\/[^/]+\//.exec(file)?.[0]].filter(Boolean);
  for (const [, name] of readFileSync(file, "utf8").matchAll(/(?:from |import\()"((?:\.|node:)[^"]+)"/g)) {
    const target = name.startsWith(".") ? join(dirname(file), name) : name;
    if (prefixes.some((prefix) => target.startsWith(prefix))) continue;
    console.error(`${file} may not import ${target}; see scripts/layers.ts`);
    process.exitCode = 1;
  }
}
