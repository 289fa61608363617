// Bundles the program into dist/restock.js, beside the licences of what went into it.
import { writeFileSync } from "node:fs";
import { bundle, noticesOf, packagesIn } from "./bundle.js";

/** Node.js reads all of a bundle before it runs any, and a booting node's kubelet waits for the stand-in. */
const withoutOtherCommands = {
  name: "without-other-commands",
  setup: (bundler) =>
    bundler.onResolve({ filter: /^\.\/commands\// }, ({ path }) =>
      path.includes("/stand-in/") ? undefined : { external: true },
    ),
};

const [{ metafile }] = await Promise.all([
  bundle("dist/restock.js"),
  bundle("dist/restock-stand-in.js", [withoutOtherCommands]),
]);
writeFileSync("dist/THIRD-PARTY-LICENSES.txt", noticesOf(packagesIn(metafile)));
