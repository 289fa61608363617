import { execFileSync } from "node:child_process";
import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { cosign } from "../../harness/tools.ts";
import { optionsOf, sha256, step } from "./common.ts";

const { out, key, keyless } = optionsOf(
  step("Writes checksums.txt for every file of the release, and signs it.")
    .option("--key <file>", "sign offline with this cosign key")
    .option("--keyless", "sign as the running workflow, and record that in Sigstore's public log"),
);
if (Boolean(key) === Boolean(keyless)) throw new Error("give either --key or --keyless");

const checksums = join(out, "checksums.txt");
const files = readdirSync(out).filter((file) => !file.startsWith("checksums.txt"));
if (files.length === 0) throw new Error(`there is nothing to sign in ${out}`);
writeFileSync(checksums, files.map((file) => `${sha256(join(out, file))}  ${file}\n`).join(""));

const offline = key ? [`--key=${key}`, "--use-signing-config=false", "--tlog-upload=false"] : [];
execFileSync(cosign(), ["sign-blob", "--yes", ...offline, `--bundle=${checksums}.sigstore.json`, checksums], {
  stdio: "inherit",
});
