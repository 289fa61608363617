import assert from "node:assert/strict";
import { mkdirSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { parse, stringify } from "yaml";
import { nodeObject } from "../../harness/objects.ts";
import { restock } from "../../harness/operator.ts";
import { scratchFolder } from "../../harness/processes.ts";

const cwd = scratchFolder();
const save = (name, content) => {
  writeFileSync(join(cwd, name), content);
  return name;
};
const node = nodeObject("gpu-1", { labels: { pool: "gpu" } });
save("nodes.yaml", stringify({ kind: "List", items: [node, nodeObject("other")] }));
const plan = (file, options = {}, nodes = "nodes.yaml") =>
  restock(undefined, ["plan", "-f", file, "--nodes", nodes], { cwd, ...options });

const CLEAN = `apiVersion: restock.dev/v1alpha1
kind: NodeResourcePolicy
metadata:
  name: gpu
spec:
  nodeSelector:
    matchLabels: {pool: gpu}
  advertise:
    - name: example.com/a
      quantity: 4
    - name: example.com/b
      quantity: 4
`;
const object = parse(CLEAN);
const RESULT =
  "gpu-1:\n  + example.com/a: absent -> 4/4 (the policy gpu declares it)\n  + example.com/b: absent -> 4/4 (the policy gpu declares it)\n";
const crlf = CLEAN.replaceAll("\n", "\r\n");
const configMap = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "x" } };
const stored = {
  ...object,
  metadata: { name: "gpu", uid: "u", generation: 3, creationTimestamp: null, managedFields: [] },
  status: { matchedNodes: 1 },
};

for (const [form, content] of Object.entries({
  "clean YAML": CLEAN,
  "JSON indented with tabs": JSON.stringify(object, null, "\t"),
  "JSON values in a row": `${JSON.stringify(configMap, null, 2)}\n${JSON.stringify(object, null, 2)}\n`,
  "empty documents and comments": `---\n# nothing\n---\n${CLEAN}...\n---\n`,
  "kubectl get -o yaml": stringify({
    apiVersion: "v1",
    kind: "List",
    items: [stored],
    metadata: { resourceVersion: "" },
  }),
  "the API server's own list": JSON.stringify({
    apiVersion: object.apiVersion,
    kind: "NodeResourcePolicyList",
    items: [{ metadata: object.metadata, spec: object.spec }],
  }),
  "anchors and a merge key": CLEAN.replace("- name: example.com/a", "- &a\n      name: example.com/a").replace(
    /quantity: 4\n$/,
    "<<: *a\n",
  ),
  "a blank Helm value": `${CLEAN}  gate:\n`,
  "the same policy twice": `${CLEAN}---\n${CLEAN}`,
  "a BOM": `\ufeff${CLEAN}`,
  CRLF: crlf,
  "UTF-16 from PowerShell": Buffer.from(`\ufeff${crlf}`, "utf16le"),
  "big-endian UTF-16": Buffer.from(`\ufeff${CLEAN}`, "utf16le").swap16(),
  "files with a BOM each, joined with cat": `\ufeff${stringify(configMap)}\ufeff---\n${CLEAN}`,
  "a comment in Latin-1": Buffer.from(`${CLEAN}# café\n`, "latin1"),
})) {
  test(`${form} gives the clean file's result`, async () => {
    const { code, stdout } = await plan(save("policy", content));
    assert.deepEqual([code, stdout], [1, RESULT]);
  });
}

test("standard input and folders are read, and what is skipped gets a warning", async () => {
  const piped = await plan("-", {
    input: `---\n# Source: chart/templates/map.yaml\n${stringify(configMap)}---\n${CLEAN}`,
  });
  assert.equal(piped.stdout, RESULT);
  assert.match(piped.stderr, /skipping 1 object of kind ConfigMap in <stdin>/);

  mkdirSync(join(cwd, "folder"));
  save("folder/policy.YML", CLEAN);
  save("folder/README.md", "# Not: [yaml");
  const { stdout, stderr } = await plan("folder");
  assert.equal(stdout, RESULT);
  assert.match(stderr, /skipping folder\/README.md/);
});

const bomb = [
  "a0: &a0 [x, x]",
  ...Array.from({ length: 60 }, (_, level) => `a${level + 1}: &a${level + 1} [*a${level}, *a${level}]`),
].join("\n");

for (const [fault, content, expected] of [
  [
    "a fraction",
    CLEAN.replace("quantity: 4", "quantity: 1500m"),
    'bad.yaml:10:17 spec.advertise[0].quantity: "1500m" is 1.5; an extended resource must be a whole number',
  ],
  [
    "a misspelt field",
    CLEAN.replace("advertise:", "advertize:"),
    'bad.yaml:8:3 spec.advertize: unknown field; did you mean "advertise"?',
  ],
  [
    "a field in the wrong case",
    CLEAN.replace("matchLabels", "matchlabels"),
    'bad.yaml:7:5 spec.nodeSelector.matchlabels: unknown field; did you mean "matchLabels"?',
  ],
  [
    "a fault in a later document",
    `---\n---\n${CLEAN.replace("name: gpu", "name: GPU")}`,
    "bad.yaml:6:9 metadata.name: must be lower-case",
  ],
  [
    "a fault in a List",
    stringify({ kind: "List", items: [{ ...object, spec: {} }] }),
    "bad.yaml:7:5 items[0].spec.nodeSelector: is required",
  ],
  [
    "a misspelt kind",
    CLEAN.replace("NodeResourcePolicy", "NodeResourcePolicies"),
    'bad.yaml:2:7 kind: must be NodeResourcePolicy, not "NodeResourcePolicies"',
  ],
  [
    "a label that YAML takes for true",
    CLEAN.replace("pool: gpu", "pool: yes"),
    "spec.nodeSelector.matchLabels.pool: must be text, but YAML reads it as true; put it in quotes",
  ],
  [
    "two specs under one name",
    `${CLEAN}---\n${CLEAN.replace("4", "5")}`,
    "bad.yaml:17:9 metadata.name: the policy gpu is also in bad.yaml, with another spec",
  ],
  ["a repeated key", `${CLEAN}  advertise: []\n`, "bad.yaml:13:3 is not valid YAML or JSON: duplicated mapping key"],
  ["a Markdown fence", `\`\`\`yaml\n${CLEAN}\`\`\`\n`, "take out the lines that begin with ```"],
  ["a no-break space", CLEAN.replace("kind: ", "kind:\u00a0"), "a no-break space where YAML needs a plain one"],
  ["a tab", CLEAN.replace("  name", "\tname"), "bad.yaml:4:1 is not valid YAML or JSON: tab characters"],
  [
    "a name in Latin-1",
    Buffer.from(CLEAN.replace("name: gpu", "name: café"), "latin1"),
    "bad.yaml:4:9 metadata.name: must be lower-case",
  ],
  ["UTF-16 with no BOM", Buffer.from(CLEAN, "utf16le"), "bad.yaml:1:2 is not valid YAML or JSON: null byte"],
  ["no policy", "", "found no NodeResourcePolicy in bad.yaml"],
  ["prose", "hello", "bad.yaml:1:1 this is not a Kubernetes object"],
  ["an alias bomb", `${CLEAN}status:\n${bomb.replace(/^/gm, "  ")}`, "its aliases expand"],
  ["an alias inside its own anchor", `${CLEAN}status: &loop [*loop]`, "its aliases expand"],
]) {
  test(`${fault} is an error that says where`, async () => {
    const { code, stdout, stderr } = await plan(save("bad.yaml", content));
    assert.ok(stderr.includes(expected), stderr);
    assert.deepEqual([code, stdout, stderr.trim().split("\n").length], [2, "", 1]);
  });
}

const nested = (depth, open = "[", close = "]") => `${open.repeat(depth)}1${close.repeat(depth)}`;
const withJson = (manifest, value) => JSON.stringify({ ...manifest, extra: "?" }).replace('"?"', value);
const chain = Array.from({ length: 150 }, (_, level) => `  a${level + 1}: &a${level + 1} [*a${level}]`).join("\n");

for (const [form, write] of Object.entries({
  "a JSON field": (manifest) => withJson(manifest, nested(100_000, '{"a":', "}")),
  "JSON just over the limit": (manifest) => withJson(manifest, nested(100)),
  "a YAML field": (manifest) => `${stringify(manifest)}extra: ${nested(100_000)}`,
  "a chain of aliases": (manifest) => `${stringify(manifest)}extra:\n  a0: &a0 []\n${chain}`,
})) {
  test(`deep nesting in ${form} is refused by the file's name, as policies, nodes or a kubeconfig`, async () => {
    const results = await Promise.all([
      plan(save("deep-policy", write(object))),
      plan(save("good.yaml", CLEAN), {}, save("deep-nodes", write(node))),
      restock(save("deep-config", write({ kind: "Config" })), ["preflight"], { cwd }),
    ]);
    assert.deepEqual(
      results,
      ["deep-policy", "deep-nodes", "deep-config"].map((name) => ({
        code: 2,
        stdout: "",
        stderr: `error: cannot read ${name}: it is nested too deeply; the limit is 100 levels\n`,
      })),
    );
  });
}

test("nesting up to the limit is read", async () => {
  const nodes = save("nested.json", withJson(node, nested(99)));
  assert.equal((await plan(save("good.yaml", CLEAN), {}, nodes)).stdout, RESULT);
});

test("a file that is too large, missing, or not a list of nodes is refused", async () => {
  truncateSync(join(cwd, save("huge.yaml", "")), 257 * 2 ** 20);
  assert.match((await plan("huge.yaml")).stderr, /larger than the limit of 256 MiB/);
  assert.match((await plan("absent.yaml")).stderr, /cannot read absent.yaml: there is no such file/);
  save("good.yaml", CLEAN);
  assert.match((await plan("good.yaml", {}, "good.yaml")).stderr, /found no Node in good.yaml/);
  const odd = save("odd.yaml", stringify({ ...node, status: { capacity: { cpu: "lots" } } }));
  assert.match((await plan("good.yaml", {}, odd)).stderr, /odd.yaml:\d+:\d+ status.capacity.cpu: is not a quantity/);
});

test("with --nodes, what other policies own on a node is left as it is", async () => {
  const annotations = {
    "restock.dev/advertised": "example.com/theirs",
    "restock.dev/state": '{"policies":[{"name":"other","advertised":["example.com/theirs"]}]}',
  };
  const owned = nodeObject("gpu-1", { labels: { pool: "gpu" }, annotations, resources: { "example.com/theirs": 1 } });
  assert.equal((await plan(save("good.yaml", CLEAN), {}, save("owned.json", JSON.stringify(owned)))).stdout, RESULT);
});
