import { join } from "node:path";
import { build } from "esbuild";

/** Of the Kubernetes client only the kubeconfig is used, but its index would bring in every generated model. */
const dropUnusedModels = {
  name: "drop-unused-models",
  setup: (bundler) =>
    bundler.onResolve({ filter: /^\.\.?\// }, ({ resolveDir, path }) =>
      resolveDir.includes(join("client-node", "dist", "gen"))
        ? { path: join(resolveDir, path), sideEffects: false }
        : undefined,
    ),
};

export const bundle = (outfile, plugins = []) =>
  build({
    entryPoints: ["src/cli/main.ts"],
    outfile,
    plugins: [...plugins, dropUnusedModels],
    // node-fetch loads this, with its Unicode tables, for versions of Node that had no URL.
    alias: { "whatwg-url": "node:url" },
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
