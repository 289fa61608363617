/** A CycloneDX bill of materials for what `npm run binary` put into the executable. */
export function sbomOf({ version, node, packages }, { license, sha256 }) {
  const component = (type, each, purl) => ({
    type,
    "bom-ref": purl,
    name: each.name,
    version: each.version,
    purl,
    ...(each.license && { licenses: [{ expression: each.license }] }),
  });
  return {
    bomFormat: "CycloneDX",
    specVersion: "1.6",
    version: 1,
    metadata: {
      component: {
        ...component("application", { name: "restock", version, license }, `pkg:generic/restock@${version}`),
        hashes: [{ alg: "SHA-256", content: sha256 }],
      },
    },
    components: [
      {
        ...component("platform", { name: "node", version: node, license: "MIT" }, `pkg:generic/node@${node}`),
        // Scanners know Node.js by this name.
        cpe: `cpe:2.3:a:nodejs:node.js:${node}:*:*:*:*:*:*:*`,
      },
      ...packages.map((each) => component("library", each, `pkg:npm/${each.name.replace("@", "%40")}@${each.version}`)),
    ],
  };
}
