// Prints the changelog's entry for a tag, and fails unless the tag is the package's version and has one.
import { readFileSync } from "node:fs";
import { manifest } from "./common.ts";

const tag = process.argv[2];
if (tag !== `v${manifest.version}`) throw new Error(`the tag is ${tag}, but package.json has ${manifest.version}`);
const entries = readFileSync("CHANGELOG.md", "utf8").split(/^## /m);
const entry = entries.find((each) => each.startsWith(`${manifest.version}\n`));
if (!entry) throw new Error(`CHANGELOG.md has no entry for ${manifest.version}`);
console.log(entry.slice(manifest.version.length).trim());
