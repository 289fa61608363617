import { readdirSync, readFileSync } from "node:fs";
import { build } from "esbuild";

/** An `import` of one of Node's modules reads all of its exports, and so loads such things as a WebSocket client. */
const requireBuiltins = {
  name: "require-builtins",
  setup(bundler) {
    const namespace = "builtin";
    bundler.onResolve({ filter: /^node:/ }, ({ path, kind }) =>
      kind === "import-statement" ? { path, namespace } : undefined,
    );
    bundler.onLoad({ filter: /./, namespace }, ({ path }) => ({ contents: `module.exports = require("${path}");` }));
  },
};

export const bundle = (outfile, plugins = [], overrides = {}) =>
  build({
    entryPoints: ["src/cli/main.ts"],
    outfile,
    plugins: [requireBuiltins, ...plugins],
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
    ...overrides,
  });

/** The npm packages that have code in a bundle, each version once, with the texts of their licences. */
export function packagesIn({ outputs }) {
  const folders = Object.values(outputs)
    .flatMap(({ inputs }) => Object.entries(inputs))
    .filter(([, { bytesInOutput }]) => bytesInOutput > 0)
    .flatMap(([path]) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []);
  const packages = [...new Set(folders)].sort().map((folder) => {
    const { name, version, license } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
    const texts = readdirSync(folder)
      .filter((file) => /^(licen[cs]e|notice)/i.test(file))
      .map((file) => readFileSync(`${folder}/${file}`, "utf8"));
    return { name, version, license, texts };
  });
  return [...new Map(packages.map((each) => [`${each.name}@${each.version}`, each])).values()];
}

export const noticesOf = (packages) =>
  packages
    .flatMap(({ name, version, license, texts }) => [`=== ${name} ${version} (${license}) ===`, ...texts])
    .join("\n\n");
