// A cluster read from a file, for `--nodes`. The schemas check the fields that restock reads and let all else be.

import * as z from "zod";
import type { RawPolicy } from "../../api/policy.ts";
import { KIND } from "../../api/policy.ts";
import { byName } from "../../model/collections.ts";
import { slimDeviceClass } from "../../model/device-class.ts";
import { slimSlice, slimTaintRule } from "../../model/dra.ts";
import { slimNode } from "../../model/node.ts";
import { slimPod } from "../../model/pod.ts";
import { parseNano } from "../../model/quantity.ts";
import { messageOf } from "../../model/text.ts";
import { slimDaemonSet } from "../../model/workload.ts";
import { type Objects, storedPolicies } from "../fleet.ts";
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

const KINDS = ["Node", "Pod", "DaemonSet", "ResourceSlice", "DeviceClass", "DeviceTaintRule", KIND];

export async function readSnapshot(path: string, needsPods: boolean): Promise<Objects> {
  const makeIt = `kubectl get ${needsPods ? "nodes,pods --all-namespaces" : "nodes"} -o yaml --show-managed-fields`;
  const manifests = await readManifests([path], ({ kind }) => KINDS.includes(kind), makeIt);
  const errors: Error[] = [];
  /** Of two objects with one name, the last counts. */
  function read<Raw, T>(kind: string, slim: (raw: Raw) => T): T[] {
    const found = new Map<string, T>();
    for (const manifest of manifests.filter((each) => each.kind === kind)) {
      const raw = check(kind === "Node" ? nodeSchema : objectSchema, manifest, errors);
      try {
        if (raw) found.set(`${raw.metadata.namespace}/${raw.metadata.name}`, slim(raw as Raw));
      } catch (error) {
        errors.push(manifest.fault([], `this is not a well-formed ${kind}: ${messageOf(error)}`));
      }
    }
    return [...found.values()];
  }
  const ifAny = <T>(items: T[]) => (items.length > 0 ? items : undefined);
  const objects = {
    nodes: read("Node", slimNode).sort(byName),
    pods: read("Pod", slimPod),
    daemonSets: ifAny(read("DaemonSet", slimDaemonSet)),
    slices: read("ResourceSlice", slimSlice),
    classes: read("DeviceClass", slimDeviceClass),
    taintRules: read("DeviceTaintRule", slimTaintRule),
    policies: ifAny(await storedPolicies(read(KIND, (raw: RawPolicy) => raw))),
  };
  throwIfAny(errors);
  if (objects.nodes.length === 0) throw new Error(`found no Node in ${path}; make the file with: ${makeIt}`);
  if (needsPods && objects.pods.every(({ nodeName }) => nodeName === ""))
    throw new Error(`found no Pod that is bound to a node in ${path}; make the file with: ${makeIt}`);
  return objects;
}
