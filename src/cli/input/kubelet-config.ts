// A kubelet's configuration, from the files of `--kubelet-config` or from the running kubelet.

import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { distance } from "fastest-levenshtein";
import PQueue from "p-queue";
import type { KubeClient } from "../../kube/client.ts";
import { NODES } from "../../kube/resources.ts";
import { parseDocuments, type Source } from "../../kube/yaml.ts";
import { CONFIG_VERSION, type KubeletConfig, kubeletConfigSchema as schema } from "../../kubelet/config.ts";
import { byName } from "../../model/collections.ts";
import { isUp, type Node } from "../../model/node.ts";
import { note, progress } from "../terminal.ts";
import { check, throwIfAny } from "./check.ts";
import type { Path } from "./locate.ts";
import { explained, faultAt, isObject, type Manifest, withoutNulls } from "./manifests.ts";
import { readSources } from "./sources.ts";

const KIND = "KubeletConfiguration";
const MAKE_IT = "kubectl get --raw /api/v1/nodes/NODE/proxy/configz";

/** The kubelet takes the last of a repeated key, as when a line has been appended to its file. */
const configsIn = (source: Source): Manifest[] =>
  explained(source, MAKE_IT, () => parseDocuments(source, { repeatedKeys: true })).flatMap((document, index) => {
    if (!isObject(document)) return [];
    const { kind, kubeletconfig, data } = document;
    const found = (body: Manifest["body"], at: Path) => [
      { file: source.name, kind: KIND, body, fault: faultAt(source, index, at) },
    ];
    if (kind === KIND) return found(document, []);
    // What /configz gives.
    if (isObject(kubeletconfig)) return found(kubeletconfig, ["kubeletconfig"]);
    // kubeadm's kubelet-config.
    if (kind === "ConfigMap" && isObject(data) && typeof data.kubelet === "string")
      return configsIn({ name: `${source.name} (data.kubelet)`, text: data.kubelet });
    return [];
  });

/** The kubelet starts despite a field that it does not know, so a misspelt one is a warning. */
function warnOfMisspellings({ body, fault }: Manifest): void {
  for (const key of Object.keys(body).filter((each) => !Object.hasOwn(schema.shape, each))) {
    const near = Object.keys(schema.shape).find((field) => distance(key.toLowerCase(), field.toLowerCase()) <= 2);
    if (near) note(`warning: ${fault([key], `the kubelet ignores this field; did you mean "${near}"?`).message}`);
  }
}

/** The `.conf` files below a folder, in the kubelet's order. */
const dropInsUnder = (folder: string): string[] =>
  readdirSync(folder, { withFileTypes: true })
    .sort(byName)
    .flatMap((entry) => {
      const path = join(folder, entry.name);
      if (entry.isDirectory()) return dropInsUnder(path);
      return entry.name.endsWith(".conf") ? path : [];
    });

function onlyOne(found: readonly Manifest[], name: string): Manifest {
  const [manifest, ...more] = found;
  if (!manifest)
    throw new Error(
      `found no "kind: ${KIND}" in ${name}; give the kubelet's --config file, or make one with: ${MAKE_IT}`,
    );
  if (more.length > 0) throw new Error(`found ${found.length} objects of kind ${KIND} in ${name}; give one`);
  return manifest;
}

/** A file, a folder of drop-ins, or a folder with the main file and its drop-ins in `NAME.d`. */
async function configsAt(path: string): Promise<Manifest[]> {
  const each = async (files: readonly string[]) =>
    (await readSources(files)).map((source) => onlyOne(configsIn(source), source.name));
  if (!statSync(path, { throwIfNoEntry: false })?.isDirectory()) return each([path]);
  const entries = readdirSync(path)
    .sort()
    .map((name) => join(path, name));
  const main = (await readSources(entries.filter((file) => /\.(ya?ml|json)$/i.test(file)))).flatMap(configsIn);
  const folders = main.length > 0 ? entries.filter((entry) => entry.endsWith(".d")) : [path];
  const dropIns = await each(folders.flatMap(dropInsUnder));
  return main.length === 0 && dropIns.length > 0 ? dropIns : [onlyOne(main, path), ...dropIns];
}

/** As a JSON merge patch: maps are merged, and all else is replaced. */
const merged = (base: unknown, patch: unknown): unknown =>
  isObject(base) && isObject(patch)
    ? { ...base, ...Object.fromEntries(Object.entries(patch).map(([key, value]) => [key, merged(base[key], value)])) }
    : patch;

/** The first of these is the kubelet's own file, kubeadm's, or the output of /configz. The rest are merged into it. */
export async function readKubeletConfig(...paths: string[]): Promise<KubeletConfig> {
  const manifests: Manifest[] = [];
  for (const path of paths) manifests.push(...(await configsAt(path)));
  const errors: Error[] = [];
  for (const manifest of manifests) {
    warnOfMisspellings(manifest);
    check(schema, manifest, errors);
  }
  throwIfAny(errors);
  const [main = {}, ...dropIns] = manifests.map(({ body }) => body);
  // The kubelet fills in the main file's defaults first, so a drop-in's threshold is added to those.
  const hasThresholds = !main.evictionHard && dropIns.some(({ evictionHard }) => evictionHard);
  const defaults = hasThresholds ? { evictionHard: { "memory.available": "100Mi", "nodefs.available": "10%" } } : {};
  const config = schema.parse(withoutNulls([defaults, ...dropIns].reduce<unknown>(merged, main)));
  // One file of another version stops the kubelet, whatever the later ones say.
  const odd = manifests.find(({ body }) => body.kind && body.apiVersion !== CONFIG_VERSION);
  return odd ? { ...config, apiVersion: "" } : config;
}

/** After so many failures and no answer, the user may not ask, or the API server cannot reach the kubelets. */
const MOST_FAILURES = 16;

/** What each node's kubelet runs with, by the node's name, where its /configz can be read. */
export async function readRunningConfigs(
  client: KubeClient,
  nodes: readonly Node[],
): Promise<Map<string, KubeletConfig>> {
  const configs = new Map<string, KubeletConfig>();
  let failures = 0;
  const read = async ({ name }: Node) => {
    if (failures >= MOST_FAILURES && configs.size === 0) return;
    progress(() => `read the configuration of ${configs.size} kubelets`);
    try {
      const request = { verb: "get", resource: NODES, name, subresource: "proxy/configz", timeoutMs: 5000 } as const;
      configs.set(
        name,
        schema.parse(withoutNulls((await client.json<{ kubeletconfig: unknown }>(request)).kubeletconfig)),
      );
    } catch {
      failures++;
    }
  };
  await new PQueue({ concurrency: 16 }).addAll(nodes.filter(isUp).map((node) => () => read(node)));
  return configs;
}
