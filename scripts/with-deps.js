// Runs a script after installing the npm dependencies if they are missing or stale, so that a fresh clone needs no
// step before `npm test`. It must import nothing but Node's own modules until then.
import { spawnSync } from "node:child_process";
import { statSync } from "node:fs";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const modified = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (modified("node_modules/.package-lock.json") < modified("package-lock.json")) {
  console.error("Installing npm dependencies");
  const { status } = spawnSync("npm", ["ci", "--include=dev", "--ignore-scripts", "--global=false"], {
    stdio: ["ignore", 2, 2],
  });
  if (status !== 0) process.exit(status ?? 1);
}

const { register } = await import("tsx/esm/api");
register();
process.argv.splice(1, 1);
await import(pathToFileURL(resolve(process.argv[1])).href);
