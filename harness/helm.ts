import { join } from "node:path";
import { parseAllDocuments } from "yaml";
import { serverFlagsFor } from "./lanes.ts";
import { must, run, scratchFolder } from "./processes.ts";
import { helm } from "./tools.ts";

export const CHART = "charts/restock";

/** API server flags that serve MutatingAdmissionPolicy, where the lane has it. */
export const GUARD_FLAGS = serverFlagsFor("MutatingAdmissionPolicy");

const home = scratchFolder();
const envFor = (cluster) => ({ HOME: home, KUBECONFIG: cluster?.kubeconfig ?? join(home, "none") });

export const set = (values) =>
  Object.entries(values).flatMap(([key, value]) => ["--set-json", `${key}=${JSON.stringify(value)}`]);

export const tryHelm = (cluster, args) => run(helm(), args, { env: envFor(cluster) });

export const mustHelm = (cluster, args) => must(helm(), args, { env: envFor(cluster) });

/** The chart's objects, rendered with no cluster. */
export async function render(values = {}, ...flags) {
  const text = await mustHelm(undefined, [
    "template",
    "restock",
    CHART,
    "--namespace=restock",
    ...set(values),
    ...flags,
  ]);
  const objects = parseAllDocuments(text)
    .map((document) => document.toJS())
    .filter(Boolean);
  return { objects, the: (kind) => objects.find((object) => object.kind === kind) };
}
