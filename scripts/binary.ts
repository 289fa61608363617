// npm run binary [-- FOLDER]
// Makes FOLDER/restock, by default in build/: the Node.js that runs this script, with the bundle inside.
import { execFileSync } from "node:child_process";
import {
  chmodSync,
  copyFileSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { join, resolve } from "node:path";
import { inject } from "postject";
import { bundle, packagesIn } from "./bundle.js";

const shared = Object.entries(process.config.variables).some(
  ([name, on]) => name.startsWith("node_shared") && on === true,
);
if (shared) {
  console.error(
    `${process.execPath} loads parts of Node.js from shared libraries, so a copy of it would not run elsewhere. ` +
      "Run this with a build from nodejs.org.",
  );
  process.exit(1);
}

const folder = resolve(process.argv[2] ?? "build");
mkdirSync(folder, { recursive: true });
// A build that fails must not leave a bare Node.js under restock's name.
const cwd = mkdtempSync(join(folder, "partial-"));
process.on("exit", () => rmSync(cwd, { recursive: true }));
const binary = join(cwd, "restock");
const codesign = (...args) => process.platform === "darwin" && execFileSync("codesign", [...args, binary]);

// Libraries try to load optional packages, and a single executable would answer with a warning.
const js = `"use strict";
require = ((load) => (id) => {
  if (load("node:module").isBuiltin(id)) return load(id);
  throw Object.assign(new Error(id + " is not in the bundle"), { code: "MODULE_NOT_FOUND" });
})(require);`;
const { metafile } = await bundle(join(cwd, "restock.cjs"), [], { format: "cjs", banner: { js } });
// With the code cache it starts without parsing the bundle, which a kubelet would wait for at each boot.
const config = { main: "restock.cjs", output: "blob", disableExperimentalSEAWarning: true, useCodeCache: true };
writeFileSync(join(cwd, "sea.json"), JSON.stringify(config));
execFileSync(process.execPath, ["--experimental-sea-config", "sea.json"], { cwd, stdio: "pipe" });

copyFileSync(process.execPath, binary);
chmodSync(binary, 0o755);
codesign("--remove-signature");
await inject(binary, "NODE_SEA_BLOB", readFileSync(join(cwd, "blob")), {
  sentinelFuse: "NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2",
  machoSegmentName: "NODE_SEA",
});
codesign("--sign", "-");
const version = execFileSync(binary, ["--version"], { encoding: "utf8" }).trim();

renameSync(binary, join(folder, "restock"));
// What went in, for the release's SBOM and licence notices.
const contents = { version, node: process.versions.node, nodePath: process.execPath, packages: packagesIn(metafile) };
writeFileSync(join(folder, "contents.json"), JSON.stringify(contents));
console.log(join(folder, "restock"));
