// Bundles the program into dist/restock.js, beside the licences of what went into it.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const { metafile } = await build({
  entryPoints: ["src/cli/main.ts"],
  outfile: "dist/restock.js",
  bundle: true,
  platform: "node",
  target: "node20",
  format: "esm",
  // V8 keeps the source in memory. Names stay, so that a stack trace can be read.
  minifyWhitespace: true,
  minifySyntax: true,
  lineLimit: 200,
  legalComments: "none",
  metafile: true,
  logLevel: "warning",
  banner: {
    js: '#!/usr/bin/env node\nimport { createRequire as bundleRequire } from "node:module"; const require = bundleRequire(import.meta.url);',
  },
});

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
