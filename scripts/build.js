// Bundles the program into dist/restock.js, beside the licences of what went into it.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { bundle } from "./bundle.js";

const { metafile } = await bundle("dist/restock.js");

const bundled = Object.keys(metafile.outputs["dist/restock.js"].inputs);
const packages = new Set(bundled.flatMap((path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []));
const notices = [...packages].sort().map((folder) => {
  const { name, version, license } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  const texts = readdirSync(folder)
    .filter((file) => /^(licen[cs]e|notice)/i.test(file))
    .map((file) => readFileSync(`${folder}/${file}`, "utf8"));
  return [`=== ${name} ${version} (${license}) ===`, ...texts].join("\n\n");
});
writeFileSync("dist/THIRD-PARTY-LICENSES.txt", notices.join("\n\n"));
