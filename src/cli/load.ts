// The one way in which a command reads its fleet, from the API server or from a file.

import {
  daemonSetsNamedBy,
  driversNamedBy,
  isValid,
  POLICIES,
  type Policy,
  type RawPolicy,
  usesDra,
} from "../api/policy.ts";
import { KubeClient } from "../kube/client.ts";
import type { ConfigOptions } from "../kube/config/index.ts";
import { hasStatus, tolerate } from "../kube/errors.ts";
import { list } from "../kube/list.ts";
import { getNode } from "../kube/nodes.ts";
import {
  DAEMON_SETS,
  DEVICE_CLASSES,
  DEVICE_TAINT_RULES,
  NODES,
  onNode,
  PODS,
  type Query,
  type Resource,
  SLICES,
  UNSCHEDULED_PODS,
} from "../kube/resources.ts";
import { byName } from "../model/collections.ts";
import { draNamesOf, type RawDeviceClass, slimSlice, slimTaintRule } from "../model/dra.ts";
import { type Node, slimNode } from "../model/node.ts";
import { slimPod } from "../model/pod.ts";
import { matchesAll, parseSelector } from "../model/selector.ts";
import { slimDaemonSet } from "../model/workload.ts";
import { type Fleet, fleetOf, type Objects, type StoredPolicy, storedPolicies } from "./fleet.ts";
import { note, progress } from "./terminal.ts";

export interface Question {
  /** The named nodes; else those that match the selector; else all. */
  readonly names?: readonly string[];
  readonly selector?: string | undefined;
  // Nodes, policies and DeviceClasses are always read. The rest only if asked for, so that no command needs more rights.
  /** `required` refuses a file that has none, in which every node would look safe. */
  readonly pods?: boolean | "required";
  /** ResourceSlices and the pods that wait for a node, as far as the policies rest on them; or just all slices. */
  readonly readiness?: boolean | "all-slices";
  /** `named`: only if a policy names one as its plugin. */
  readonly daemonSets?: boolean | "named";
  /** Policies that are not in the cluster yet, and whose needs count too. */
  readonly applied?: readonly Policy[];
  /** It goes on if it may not list the policies. */
  readonly policiesAreOptional?: boolean;
  /** It goes on with no node, or without a named one. */
  readonly nodesAreOptional?: boolean;
  readonly noNodes?: boolean;
}

/** Fewer objects than this are dealt with too soon to show progress. */
const MANY = 250;

const warned = new Set<string>();

/** Goes on without a kind that the cluster lacks, or that the user may not list. `wait` meets that again and again. */
const without = (kind: string, effect: string) => (error: unknown) => {
  if (hasStatus(error, 403) && !warned.has(kind)) note(`warning: you may not list ${kind}, so ${effect}`);
  if (hasStatus(error, 403)) warned.add(kind);
  return tolerate(403, 404)(error);
};

/** The objects of a kind that match any of the field selectors. */
async function listOf<Raw, T>(
  client: KubeClient,
  resource: Resource,
  slim: (raw: Raw) => T,
  fieldSelectors: readonly (string | undefined)[] = [undefined],
  more: Query = {},
): Promise<T[]> {
  let count = 0;
  const counting = (raw: Raw) => {
    if (++count % MANY === 0) progress(() => `read ${count} ${resource.plural}`);
    return slim(raw);
  };
  const lists: T[][] = [];
  for (const fieldSelector of fieldSelectors)
    lists.push((await list(client, { resource, pageSize: 500, query: { fieldSelector, ...more } }, counting)).items);
  return lists.flat();
}

/**
 * The pods of a few nodes come from the API server's cache, which has an index for that. Otherwise a server with an older
 * etcd reads every pod of the cluster. The Node is read from etcd, so a server that is cut off gives no answer.
 */
const podsOn = (client: KubeClient, fieldSelectors: readonly string[]) =>
  listOf(client, PODS, slimPod, fieldSelectors, { resourceVersion: "0" });

export async function readNodes(client: KubeClient, question: Question): Promise<Node[]> {
  const { names = [], selector, nodesAreOptional } = question;
  if (names.length === 0)
    return (await listOf(client, NODES, slimNode, undefined, { labelSelector: selector })).sort(byName);
  const nodes: Node[] = [];
  for (const name of new Set(names)) {
    const raw = await getNode(client, name).catch(tolerate(404));
    if (raw) nodes.push(slimNode(raw));
    else if (!nodesAreOptional) throw new Error(`there is no node named "${name}"`);
  }
  return nodes;
}

/** Undefined if the cluster has no CRD. */
const readPolicies = (client: KubeClient): Promise<StoredPolicy[] | undefined> =>
  listOf(client, POLICIES, (raw: RawPolicy) => raw).then(storedPolicies, async (error) => {
    // The API server checks the right before it looks for the CRD, but it tells anybody which APIs it serves.
    const discover = () => client.bytes({ verb: "get", resource: { ...POLICIES, plural: "" } }).catch(tolerate(404));
    return hasStatus(error, 403) && !(await discover()) ? undefined : tolerate(404)(error);
  });

async function readClasses(client: KubeClient) {
  const raws = await listOf(client, DEVICE_CLASSES, (raw: RawDeviceClass) => raw);
  return raws.length > 0 ? raws.map((await import("../model/device-class.ts")).slimDeviceClass) : [];
}

const readDaemonSets = (client: KubeClient) =>
  listOf(client, DAEMON_SETS, slimDaemonSet).catch(
    without("DaemonSets", "restock cannot tell which of them run on a node, or are kept off it"),
  );

/** What only some policies rest on. */
async function readForReadiness(client: KubeClient, question: Question, known: Omit<Objects, "nodes">) {
  const names = [...new Set(question.names)];
  const policies = [...(known.policies ?? []).map(({ policy }) => policy), ...(question.applied ?? [])];
  const draNames = draNamesOf(known.classes ?? []);
  const needsSlices =
    question.readiness === "all-slices" ||
    policies.some((policy) => usesDra(policy, draNames)) ||
    (names.length > 0 && draNames.size > 0);
  const needsQueue = names.length > 0 && policies.some((policy) => isValid(policy) && policy.spec.advertise);
  const unlessNamed = policies.some((policy) => driversNamedBy(policy).length > 0)
    ? tolerate(404)
    : without("ResourceSlices", "the devices that DRA serves are not counted");
  const needsDaemonSets = question.daemonSets === "named" && policies.flatMap(daemonSetsNamedBy).length > 0;
  const [slices, queued, daemonSets] = await Promise.all([
    needsSlices
      ? listOf(client, SLICES, slimSlice, names.length > 0 ? [...names, ""].map(onNode) : undefined).catch(unlessNamed)
      : undefined,
    needsQueue ? podsOn(client, [UNSCHEDULED_PODS]) : [],
    needsDaemonSets ? readDaemonSets(client) : known.daemonSets,
  ]);
  const taintRules =
    slices && question.readiness !== "all-slices"
      ? await listOf(client, DEVICE_TAINT_RULES, slimTaintRule).catch(
          without("DeviceTaintRules", "devices that they taint are counted as usable"),
        )
      : undefined;
  return { slices, taintRules, daemonSets, pods: [...(known.pods ?? []), ...queued] };
}

async function fromCluster(client: KubeClient, question: Question): Promise<Objects> {
  const names = [...new Set(question.names)];
  const readPods = () => (names.length > 0 ? podsOn(client, names.map(onNode)) : listOf(client, PODS, slimPod));
  const [nodes, pods, policies, classes, daemonSets] = await Promise.all([
    question.noNodes ? [] : readNodes(client, question),
    // With the finished ones: a starting kubelet admits a static pod again, and a refused pod has failed.
    question.pods ? readPods() : undefined,
    readPolicies(client).catch(
      question.policiesAreOptional ? without("policies", "only the nodes' annotations tell of them") : undefined,
    ),
    readClasses(client).catch(tolerate(403, 404)),
    question.daemonSets === true ? readDaemonSets(client) : undefined,
  ]);
  const known = { nodes, pods, policies, classes, daemonSets };
  return question.readiness ? { ...known, ...(await readForReadiness(client, question, known)) } : known;
}

async function fromFile(path: string, { names = [], selector, pods }: Question): Promise<Objects> {
  const requirements = selector ? parseSelector(selector) : [];
  // Loaded only here, to keep the file parsers out of the controller's memory.
  const objects = await (await import("./input/snapshot.ts")).readSnapshot(path, pods === "required");
  const absent = names.find((name) => objects.nodes.every((node) => node.name !== name));
  if (absent !== undefined) throw new Error(`the file has no node named "${absent}"`);
  const isWanted = ({ name, labels }: Node) =>
    names.length > 0 ? names.includes(name) : matchesAll(requirements, labels);
  return { ...objects, nodes: objects.nodes.filter(isWanted) };
}

/** A client, or the path of a file. */
type Source = KubeClient | string;

export const sourceOf = (options: ConfigOptions & { readonly nodes?: string }): Source =>
  options.nodes ?? new KubeClient(options);

export async function loadFleet(source: Source, question: Question = {}): Promise<Fleet> {
  const { names = [], selector, nodesAreOptional } = question;
  if (names.length > 0 && selector !== undefined) throw new Error("give node names or --selector, not both");
  const isFile = typeof source === "string";
  const objects = await (isFile ? fromFile(source, question) : fromCluster(source, question));
  // An empty answer must never pass for a good one.
  if (objects.nodes.length === 0 && !nodesAreOptional)
    throw new Error(selector === undefined ? "there are no nodes" : `no node matches "${selector}"`);
  if (objects.nodes.length >= MANY) progress(() => `judging ${objects.nodes.length} nodes`, true);
  return fleetOf(objects, isFile ? Date.now() : source.now());
}

export function requireCrd(fleet: Fleet): Fleet {
  if (fleet.hasPolicies) return fleet;
  throw new Error("the cluster has no NodeResourcePolicy CRD; install the chart, or run kubectl apply -f crds/");
}

/** For the commands that read no node, or read the nodes their own way. */
export const loadWithoutNodes = (client: KubeClient, question: Question = {}): Promise<Fleet> =>
  loadFleet(client, { ...question, noNodes: true, nodesAreOptional: true });
