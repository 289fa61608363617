import { build } from "esbuild";

export const bundle = (outfile, plugins = []) =>
  build({
    entryPoints: ["src/cli/main.ts"],
    outfile,
    plugins,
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
