// Bundles the program into dist/restock.js, beside the licences of what went into it.
import { writeFileSync } from "node:fs";
import { bundle, noticesOf, packagesIn } from "./bundle.js";

const { metafile } = await bundle("dist/restock.js");
writeFileSync("dist/THIRD-PARTY-LICENSES.txt", noticesOf(packagesIn(metafile)));
