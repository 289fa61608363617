// A cluster read from a file, for `--nodes`. The schemas check the fields that restock reads and let all else be.
import * as z from "zod";
import { KIND, readPolicy } from "../../api/policy.ts";
import { byName, groupBy } from "../../model/collections.ts";
import { servedNames, slimDeviceClass, slimSlice } from "../../model/dra.ts";
import { slimNode } from "../../model/node.ts";
import { slimPod } from "../../model/pod.ts";
import { parseNano } from "../../model/quantity.ts";
import { messageOf } from "../../model/text.ts";
import { slimDaemonSetWithRole } from "../kept-off.ts";
import { check, throwIfAny } from "./check.ts";
import { readManifests } from "./manifests.ts";

const text = z.string().optional();
const strings = z.record(z.string(), z.string()).optional();
const amounts = z
  .record(
    z.string(),
    z.union([z.string(), z.number()]).refine((value) => parseNano(value) !== undefined, "is not a quantity"),
  )
  .optional();

const metadata = z.looseObject({ name: z.string(), creationTimestamp: text, labels: strings, annotations: strings });

const nodeSchema = z.object({
  metadata,
  spec: z.object({ taints: z.array(z.looseObject({ key: z.string(), effect: z.string() })).optional() }).optional(),
  status: z
    .object({
      capacity: amounts,
      allocatable: amounts,
      conditions: z.array(z.looseObject({ type: z.string(), status: z.string() })).optional(),
      nodeInfo: z.object({ bootID: text, machineID: text, systemUUID: text, kubeletVersion: text }).optional(),
    })
    .optional(),
});

const objectSchema = z.looseObject({ metadata });

const lastOfEach = <T extends { name: string }>(items: readonly T[]): T[] => [
  ...new Map(items.map((item) => [item.name, item])).values(),
];

/** Gives what `slim` makes of each manifest of that kind. */
type Reader = <Raw, T>(kind: string, slim: (raw: Raw) => T) => T[];

const MAKE_IT = "kubectl get nodes -o yaml --show-managed-fields";

/** The file's nodes, and what `more` reads of the other `kinds`. */
async function readWithNodes<T>(path: string, kinds: readonly string[], more: (read: Reader) => T) {
  const errors: Error[] = [];
  const manifests = await readManifests([path], ({ kind }) => kind === "Node" || kinds.includes(kind), MAKE_IT);
  const read: Reader = (kind, slim) =>
    manifests
      .filter((manifest) => manifest.kind === kind)
      .flatMap((manifest) => {
        const raw = check(kind === "Node" ? nodeSchema : objectSchema, manifest, errors);
        try {
          return raw ? [slim(raw as Parameters<typeof slim>[0])] : [];
        } catch (error) {
          errors.push(manifest.fault([], `this is not a well-formed ${kind}: ${messageOf(error)}`));
          return [];
        }
      });
  const nodes = lastOfEach(read("Node", slimNode)).sort(byName);
  const rest = more(read);
  throwIfAny(errors);
  if (nodes.length === 0) throw new Error(`found no Node in ${path}; make the file with: ${MAKE_IT}`);
  return { nodes, ...rest };
}

export const readSnapshot = (path: string) =>
  readWithNodes(path, ["Pod", "DaemonSet"], (read) => ({
    pods: groupBy(read("Pod", slimPod), ({ nodeName }) => nodeName),
    daemonSets: read("DaemonSet", slimDaemonSetWithRole),
  }));

export const readFleet = (path: string) =>
  readWithNodes(path, ["ResourceSlice", "DeviceClass", KIND], (read) => ({
    slices: lastOfEach(read("ResourceSlice", slimSlice)),
    served: servedNames(read("DeviceClass", slimDeviceClass)),
    policies: read(KIND, readPolicy),
  }));
