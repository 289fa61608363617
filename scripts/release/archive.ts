import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { noticesOf } from "../bundle.js";
import { manifest, optionsOf, sha256, step } from "./common.ts";
import { sbomOf } from "./sbom.ts";

const { out, from } = optionsOf(
  step("Packs this platform's binary with its licences, and writes its SBOM.").option(
    "--from <folder>",
    "where `npm run binary` wrote",
    "build",
  ),
);
const contents = JSON.parse(readFileSync(join(from, "contents.json"), "utf8"));
const name = `restock_${contents.version}_${process.platform}_${process.arch === "x64" ? "amd64" : process.arch}`;

// Where nodejs.org's archives keep it, and where Debian packages do.
const places = ["LICENSE", "share/doc/nodejs/LICENSE"].map((path) => join(contents.nodePath, "../..", path));
const nodeLicence = places.find(existsSync);
if (!nodeLicence)
  throw new Error(`the archive must hold the licence of Node.js, which is not at ${places.join(" or ")}`);
const node = { name: "node", version: contents.node, license: "MIT", texts: [readFileSync(nodeLicence, "utf8")] };
writeFileSync(join(from, "THIRD-PARTY-LICENSES.txt"), noticesOf([node, ...contents.packages]));
copyFileSync("LICENSE", join(from, "LICENSE"));

const files = ["restock", "LICENSE", "THIRD-PARTY-LICENSES.txt"];
// Unpacked by root, a file keeps its owner, who must not be the builder's user ID.
const owner = process.platform === "darwin" ? ["--uid", "0", "--gid", "0"] : ["--owner=0", "--group=0"];
execFileSync("tar", [...owner, "--numeric-owner", "-czf", join(out, `${name}.tar.gz`), ...files], {
  cwd: from,
  // Or macOS's tar adds ._ files.
  env: { ...process.env, COPYFILE_DISABLE: "1" },
});

const sbom = sbomOf(contents, { license: manifest.license, sha256: sha256(join(from, "restock")) });
writeFileSync(join(out, `${name}.cdx.json`), `${JSON.stringify(sbom, null, 2)}\n`);
