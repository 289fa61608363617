// What the commands read from a cluster.

import { driversNamedBy, POLICIES, type Policy, type RawPolicy, readPolicy, usesDra } from "../api/policy.ts";
import type { PolicyStatus } from "../api/status.ts";
import type { KubeClient } from "../kube/client.ts";
import { hasStatus, tolerate } from "../kube/errors.ts";
import { list } from "../kube/list.ts";
import { getNode, listSlicesOn } from "../kube/nodes.ts";
import {
  ACTIVE_PODS,
  DAEMON_SETS,
  DEVICE_CLASSES,
  DEVICE_TAINT_RULES,
  NODES,
  onNode,
  PODS,
  SLICES,
  UNSCHEDULED_PODS,
} from "../kube/resources.ts";
import { byName, groupBy } from "../model/collections.ts";
import { asksForAny } from "../model/container.ts";
import { type Served, servedNames, slimDeviceClass, slimSlice, slimTaintRule, type TaintRule } from "../model/dra.ts";
import { type Node, slimNode } from "../model/node.ts";
import { type Pod, slimPod } from "../model/pod.ts";
import { type DaemonSet, slimDaemonSet } from "../model/workload.ts";
import type { PlanInput } from "../plan/index.ts";
import { note, progress } from "./terminal.ts";

const PAGE_SIZE = 500;

function counting<Raw, T>(what: string, slim: (raw: Raw) => T): (raw: Raw) => T {
  let count = 0;
  return (raw) => {
    if (++count % 250 === 0) progress(() => `read ${count} ${what}`);
    return slim(raw);
  };
}

export async function readNode(client: KubeClient, name: string): Promise<Node> {
  const reply = await getNode(client, name).catch(tolerate(404));
  if (!reply) throw new Error(`there is no node named "${name}"`);
  return slimNode(reply);
}

/** The named nodes, else those that match the selector, else all. */
export async function readNodes(client: KubeClient, names: readonly string[], selector?: string): Promise<Node[]> {
  if (names.length > 0 && selector !== undefined) throw new Error("give node names or --selector, not both");
  if (names.length === 0) {
    const options = { resource: NODES, pageSize: PAGE_SIZE, query: { labelSelector: selector } };
    return (await list(client, options, counting("nodes", slimNode))).items.sort(byName);
  }
  const nodes: Node[] = [];
  for (const name of new Set(names)) nodes.push(await readNode(client, name));
  return nodes;
}

/** An empty answer must never pass for a good one. */
export function requireNodes(nodes: readonly Node[], selector: string | undefined): void {
  if (nodes.length === 0)
    throw new Error(selector === undefined ? "there are no nodes" : `no node matches "${selector}"`);
}

/** The pods of the named nodes, or of all, by node. */
export async function readPods(
  client: KubeClient,
  names: readonly string[],
  { finished = false } = {},
): Promise<Map<string, Pod[]>> {
  const slim = counting("pods", slimPod);
  const fieldSelectors = names.length > 0 ? [...new Set(names)].map(onNode) : [finished ? undefined : ACTIVE_PODS];
  const lists: Pod[][] = [];
  for (const fieldSelector of fieldSelectors)
    lists.push((await list(client, { resource: PODS, pageSize: PAGE_SIZE, query: { fieldSelector } }, slim)).items);
  return groupBy(lists.flat(), ({ nodeName }) => nodeName);
}

/** Nodes and their pods, read side by side. */
export async function readNodesAndPods(
  client: KubeClient,
  names: readonly string[],
  selector: string | undefined,
  options = {},
) {
  const [nodes, pods] = await Promise.all([readNodes(client, names, selector), readPods(client, names, options)]);
  requireNodes(nodes, selector);
  return { nodes, pods };
}

export type Policies = Pick<PlanInput, "policies" | "confirmedPlugins" | "edits">;

export const NO_POLICIES: Policies = { policies: [], confirmedPlugins: new Map() };

export interface StoredPolicies extends Policies {
  readonly statuses: ReadonlyMap<string, PolicyStatus | undefined>;
}

export async function listPolicies(client: KubeClient): Promise<StoredPolicies> {
  const { items } = await list(client, { resource: POLICIES }, (raw: RawPolicy) => raw);
  return {
    policies: items.map(readPolicy),
    confirmedPlugins: new Map(items.map(({ metadata, status }) => [metadata.name, status?.confirmedPlugins ?? []])),
    edits: new Map(items.map(({ metadata, status }) => [metadata.name, status?.edits])),
    statuses: new Map(items.map(({ metadata, status }) => [metadata.name, status])),
  };
}

/** Undefined if the cluster has no CRD. */
export async function policiesIfAny(client: KubeClient): Promise<StoredPolicies | undefined> {
  try {
    return await listPolicies(client);
  } catch (error) {
    // The API server checks the right before it looks for the CRD, but it tells anybody which APIs it serves.
    const discover = () => client.bytes({ verb: "get", resource: { ...POLICIES, plural: "" } }).catch(tolerate(404));
    if (hasStatus(error, 404) || (hasStatus(error, 403) && !(await discover()))) return undefined;
    throw error;
  }
}

export async function requirePolicies(client: KubeClient): Promise<StoredPolicies> {
  const policies = await policiesIfAny(client);
  if (!policies)
    throw new Error("the cluster has no NodeResourcePolicy CRD; install the chart, or run kubectl apply -f crds/");
  return policies;
}

export async function readServed(client: KubeClient): Promise<Served> {
  const classes = await list(client, { resource: DEVICE_CLASSES }, slimDeviceClass).catch(tolerate(403, 404));
  return servedNames(classes?.items ?? []);
}

const warned = new Set<string>();

/** `wait` reads the same things again and again. */
function warnOnce(text: string): void {
  if (!warned.has(text)) note(`warning: ${text}`);
  warned.add(text);
}

async function readTaintRules(client: KubeClient): Promise<TaintRule[]> {
  const rules = await list(client, { resource: DEVICE_TAINT_RULES }, slimTaintRule).catch((error) => {
    if (hasStatus(error, 403))
      warnOnce("you may not list DeviceTaintRules, so devices that they taint are counted as usable");
    return tolerate(403, 404)(error);
  });
  return rules?.items ?? [];
}

/** Gives the `devices` input of any node's plan; with `nodeNames`, only of theirs. */
export async function readDevices(
  client: KubeClient,
  policies: readonly Policy[],
  nodeNames: readonly string[] = [],
): Promise<(node: Node) => PlanInput["devices"]> {
  const served = await readServed(client);
  const isNeeded = policies.some((policy) => usesDra(policy, served)) || (nodeNames.length > 0 && served.size > 0);
  const readSlices = async () =>
    nodeNames.length > 0
      ? (await Promise.all([...nodeNames, ""].map((name) => listSlicesOn(client, name)))).flat()
      : (await list(client, { resource: SLICES }, slimSlice)).items;
  const unlessOptional = (error: unknown) => {
    if (!hasStatus(error, 403) || policies.some((policy) => driversNamedBy(policy).length > 0))
      return tolerate(404)(error);
    warnOnce("you may not list ResourceSlices, so a node that DRA serves shows as lacking the resource");
    return undefined;
  };
  const slices = isNeeded ? await readSlices().catch(unlessOptional) : undefined;
  const byNode = slices && groupBy(slices, ({ nodeName }) => nodeName);
  const taintRules = slices && (await readTaintRules(client));
  return ({ name }) => ({
    served,
    taintRules,
    slices: byNode ? [name, ""].flatMap((key) => byNode.get(key) ?? []) : "unavailable",
  });
}

/** The pods that wait for a node and request an extended resource. */
export const readQueuedPods = async (client: KubeClient): Promise<Pod[]> =>
  (
    await list(client, { resource: PODS, pageSize: PAGE_SIZE, query: { fieldSelector: UNSCHEDULED_PODS } }, slimPod)
  ).items.filter(({ containers }) => asksForAny(containers));

export const listDaemonSets = async (client: KubeClient): Promise<DaemonSet[]> =>
  (await list(client, { resource: DAEMON_SETS }, slimDaemonSet)).items;

/** For the commands in which DaemonSets are only a hint. */
export const readDaemonSets = (client: KubeClient): Promise<DaemonSet[] | undefined> =>
  listDaemonSets(client).catch((error) => {
    if (!hasStatus(error, 403)) throw error;
    note("warning: you may not list DaemonSets, so restock cannot show which are kept off a node, or why");
    return undefined;
  });
