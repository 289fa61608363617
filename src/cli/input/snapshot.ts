// A cluster read from a file, for `plan --nodes`. The schemas check the fields that restock reads and let all else be.
import * as z from "zod";
import { byName, groupBy } from "../../model/collections.ts";
import { type Node, type RawNode, slimNode } from "../../model/node.ts";
import { type Pod, slimPod } from "../../model/pod.ts";
import { parseNano } from "../../model/quantity.ts";
import type { RawPod } from "../../model/raw-pod.ts";
import { messageOf } from "../../model/text.ts";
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

const podSchema = z.looseObject({ metadata });

export async function readSnapshot(path: string): Promise<{ nodes: Node[]; pods: Map<string, Pod[]> }> {
  const errors: Error[] = [];
  const nodes = new Map<string, Node>();
  const pods: Pod[] = [];
  for (const manifest of await readManifests([path], ({ kind }) => kind === "Node" || kind === "Pod")) {
    const raw = check(manifest.kind === "Node" ? nodeSchema : podSchema, manifest, errors);
    try {
      if (raw && manifest.kind === "Node") nodes.set(raw.metadata.name, slimNode(raw as RawNode));
      else if (raw) pods.push(slimPod(raw as RawPod));
    } catch (error) {
      errors.push(manifest.fault([], `this is not a well-formed ${manifest.kind}: ${messageOf(error)}`));
    }
  }
  throwIfAny(errors);
  if (nodes.size === 0)
    throw new Error(`found no Node in ${path}; make the file with: kubectl get nodes -o yaml --show-managed-fields`);
  return { nodes: [...nodes.values()].sort(byName), pods: groupBy(pods, ({ nodeName }) => nodeName) };
}
