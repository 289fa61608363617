// What applying some policies would do, for `restock plan`.

import { confirmedPluginsOf, livePoliciesOf, selects, type ValidPolicy } from "../../../api/policy.ts";
import { findingOf } from "../../../kubelet/explain.ts";
import { costsAPod } from "../../../kubelet/refusal.ts";
import { sortedSet } from "../../../model/collections.ts";
import type { Node } from "../../../model/node.ts";
import { type Pod, podId } from "../../../model/pod.ts";
import type { DaemonSet } from "../../../model/workload.ts";
import {
  assess,
  type Claim,
  type Context,
  contextOf,
  describeProblem,
  describeRecovery,
  describeRestart,
  type Plan,
  planNode,
  recordedValue,
  rolloutsOf,
  sightingOf,
} from "../../../plan/index.ts";
import type { NodeInput } from "../../fleet.ts";
import { daemonSetIdOf, keptOff, wouldNotReturn } from "../../kept-off.ts";
import { strandedPods } from "./query-stranded.ts";

export interface Application {
  readonly applied: readonly ValidPolicy[];
  /** The applied policies are all that there are. Otherwise they are added, or replace those of the same name. */
  readonly prune: boolean;
  readonly daemonSets: readonly DaemonSet[];
}

export type Protection =
  { readonly kind: "strip"; readonly resource: string } | { readonly kind: "gate"; readonly key: string };

const gateKeysOf = (policies: readonly ValidPolicy[], node: Node): string[] =>
  sortedSet(livePoliciesOf(policies, node).flatMap(({ spec }) => spec.gate?.taintKey ?? []));

/** What the live policies give the node, and what `owners` have on record for it. */
function protectionOf({ ownership, claims }: Context, owners: readonly Claim[]) {
  return {
    names: sortedSet([...ownership.plugins.keys(), ...owners.flatMap(({ plugins }) => plugins)]),
    keys: sortedSet([
      ...claims.active.flatMap(({ source }) => source.spec.gate?.taintKey ?? []),
      ...owners.flatMap(({ gate }) => gate?.key ?? []),
    ]),
  };
}

/** With no cluster, only the record shows what the applied policies gave until now. */
const protectionUntilNow = (before: Context) =>
  protectionOf(before, before.hasUnseenPolicies ? before.record.claims.filter(({ phase }) => phase === "active") : []);

/** A node that was losing it anyway does not count. */
function lostProtection(before: Context, after: Context, applied: readonly ValidPolicy[]): Protection[] {
  const had = protectionUntilNow(before);
  const has = protectionOf(
    after,
    after.claims.frozen.filter(({ policy }) => applied.every(({ name }) => name !== policy)),
  );
  return [
    ...had.names.filter((name) => !has.names.includes(name)).map((resource) => ({ kind: "strip" as const, resource })),
    ...had.keys.filter((key) => !has.keys.includes(key)).map((key) => ({ kind: "gate" as const, key })),
  ];
}

/** What the node will offer of each advertised name, once every release and all shrinking is over. */
function finalLimits({ ownership }: Context, { changes }: Plan): Map<string, number> {
  const withdrawn = changes.filter(({ action }) => action === "withdraw").map(({ resource }) => [resource, 0] as const);
  const declared = [...ownership.advertised].flatMap(([name, { entry }]) =>
    entry.count === undefined ? [] : [[name, entry.count] as const],
  );
  return new Map([...withdrawn, ...declared]);
}

/** The quantities that more than double, or fall below half, as they do when a digit is added or dropped. */
function jumps(before: Context, after: Context) {
  const countUntilNow = (name: string) =>
    before.ownership.advertised.get(name)?.entry.count ??
    recordedValue(before, name)?.count ??
    before.node.capacity.get(name);
  return [...after.ownership.advertised].flatMap(([resource, { entry }]) => {
    const [from, to] = [countUntilNow(resource), entry.count];
    return from && to !== undefined && (to > from * 2 || to < from / 2) ? { resource, from, to } : [];
  });
}

/** A gate counts if it is new on the node, or has a new plugin to wait for. */
function pluginsKeptOff(before: Context, after: Context, pods: readonly Pod[], { applied, daemonSets }: Application) {
  const { node, ownership } = after;
  const had = protectionUntilNow(before);
  const awaitsMore = [...ownership.plugins.keys()].some((name) => !had.names.includes(name));
  const keys = gateKeysOf(applied, node).filter((key) => awaitsMore || !had.keys.includes(key));
  const plugins = daemonSets.filter(({ isPlugin }) => isPlugin);
  // Where the DaemonSets could not be read, their pods still show it.
  const others = pods.filter((pod) => daemonSetIdOf(pod, daemonSets) === undefined);
  return keys.flatMap((key) => [
    ...keptOff(plugins, node, key).map((id) => ({ kind: "DaemonSet" as const, id, key })),
    ...wouldNotReturn([], node, others, key).map((pod) => ({ kind: "Pod" as const, id: podId(pod), key })),
  ]);
}

const removals = (planned: Plan, unchanged: Plan) =>
  [...planned.recoveries, ...planned.pluginRestarts]
    .filter(({ pod }) => [...unchanged.recoveries, ...unchanged.pluginRestarts].every((old) => old.pod !== pod))
    .map((each) => {
      const { pod, action, resource } = each;
      const message = each.daemonSet ? describeRestart(each) : describeRecovery(each);
      return { namespace: pod.namespace, name: pod.name, action, resource, message };
    });

/** The gates that `whileRunning` will close on the node, unless it gets what it lacks or `maxNodes` are closed. */
const closingIn = ({ results }: Plan) =>
  results.flatMap(({ policy, state, gate }) => {
    const whileRunning = policy.spec.gate?.whileRunning;
    return whileRunning && gate && !gate.closed && gate.lacks && state === "waiting"
      ? { key: gate.key, ...whileRunning }
      : [];
  });

/** Each change of the applied policies is shown, and judged, however long it would wait for the node's turn. */
function planOf(current: NodeInput, rolling: NodeInput, application: Application) {
  const { applied, daemonSets } = application;
  const skipsRolloutOf = applied.map(({ name }) => name);
  const before = { ...current, skipsRolloutOf };
  const after = { ...rolling, skipsRolloutOf };
  const isSpread = applied.some(({ spec }) => spec.rolloutSeconds);
  const { node } = before;
  const [planned, unchanged] = [planNode(after), planNode(before)];
  const [was, willBe] = [before, after].map((input) => contextOf({ ...input, skipsReleaseWait: true })) as [
    Context,
    Context,
  ];
  const eventually = planned.releases.length > 0 ? planNode(willBe) : planned;
  const anyway = unchanged.releases.length > 0 ? planNode(was) : unchanged;
  const releasesOf = (resource: string) =>
    planned.releases.filter(({ advertised }) => advertised.some(({ name }) => name === resource));
  const deferred = eventually.changes.filter(
    ({ resource }) =>
      [planned, anyway].every(({ changes }) =>
        changes.every((change) => change.resource !== resource || change.action !== "withdraw"),
      ) && releasesOf(resource).length > 0,
  );

  // A policy can only take room from a pod. That a device may be lost in a restart is none of its doing.
  const losses = eventually.atRisk.filter(costsAPod);
  const alreadyAtRisk = new Set(
    losses.length > 0
      ? assess(was)
          .refusalsAt("restart")
          .filter(costsAPod)
          .map(({ pod }) => podId(pod))
      : [],
  );
  const wrongWriters = ({ results }: Plan) =>
    results.flatMap(({ problems }) =>
      problems.filter(({ reason }) => reason === "WrongWriter").map(({ resource }) => resource),
    );
  return {
    name: node.name,
    selected: planned.results.some(({ policy, state }) => applied.includes(policy) && state !== "released"),
    changes: planned.changes,
    policies: planned.results.map(({ policy }) => policy.name),
    turns: (isSpread ? planNode(rolling).results : []).flatMap(({ policy, slots }) =>
      slots.map((slot) => ({ policy: policy.name, ...slot })),
    ),
    taints: planned.taintChanges,
    problems: planned.results.flatMap(({ policy, problems }) =>
      problems
        .filter(({ reason }) => applied.includes(policy) || reason === "Conflict")
        .map((problem) => ({ policy: policy.name, ...describeProblem(problem) })),
    ),
    podsAtRisk: losses
      .filter(({ pod }) => !alreadyAtRisk.has(podId(pod)))
      .map((refusal) => findingOf(node.name, refusal)),
    keptOff: gateKeysOf(applied, node).flatMap((key) =>
      keptOff(daemonSets, node, key).map((daemonSet) => ({ daemonSet, key })),
    ),
    deferred: deferred.map((change) => ({
      change,
      afterSeconds: Math.max(...releasesOf(change.resource).map((release) => release.releaseAfterSeconds)),
    })),
    lostProtection: lostProtection(was, willBe, applied),
    closing: closingIn(planned).filter(({ key }) => closingIn(unchanged).every((old) => old.key !== key)),
    jumps: jumps(was, willBe),
    pluginsKeptOff: pluginsKeptOff(was, willBe, before.pods.items, application),
    removals: removals(planned, unchanged),
    newWrongWriters: sortedSet(wrongWriters(planned)).filter((name) => !wrongWriters(unchanged).includes(name)),
    offer: {
      node,
      pods: before.pods.items,
      limitsBefore: finalLimits(was, anyway),
      limits: finalLimits(willBe, eventually),
    },
  };
}

/** `inputs` have the cluster's own policies, one for each node. */
export function plan(inputs: readonly NodeInput[], application: Application) {
  const [first] = inputs;
  if (!first) return [];
  const { applied, prune } = application;
  const kept = prune ? [] : first.policies.filter((old) => applied.every(({ name }) => name !== old.name));
  // The controller confirms a name as soon as any of the policy's nodes shows it.
  const contexts = inputs.map(contextOf);
  const confirmed = applied.map((policy) => {
    const seen = contexts.filter(({ node }) => selects(policy, node)).map((context) => sightingOf(context, policy));
    const status = first.statuses.get(policy.name);
    const confirmedPlugins = confirmedPluginsOf(policy, status?.confirmedPlugins ?? [], seen);
    return [policy.name, { ...status, confirmedPlugins }] as const;
  });
  const news = {
    policies: [...kept, ...applied],
    statuses: new Map([...first.statuses, ...confirmed]),
    hasUnseenPolicies: !prune && (first.hasUnseenPolicies ?? false),
  };
  const plans = inputs.map((before) => planOf(before, { ...before, ...news }, application));
  const stranded = strandedPods(plans.map(({ offer }) => offer));
  return plans.map(({ offer: _, ...rest }) => ({ ...rest, stranded: stranded.get(rest.name) ?? [] }));
}

export type NodePlan = ReturnType<typeof plan>[number];

export const rolloutsIn = (plans: readonly NodePlan[], applied: readonly ValidPolicy[]) =>
  applied.flatMap(({ name }) =>
    rolloutsOf(
      plans.flatMap(({ turns }) => turns.filter(({ policy }) => policy === name)),
      plans.filter(({ policies }) => policies.includes(name)).length,
    ).map((rollout) => ({ policy: name, ...rollout })),
  );

export const isChange = ({ changes, taints, deferred, lostProtection, closing }: NodePlan): boolean =>
  changes.length + taints.length + deferred.length + lostProtection.length + closing.length > 0;

const RISKS = [
  "podsAtRisk",
  "lostProtection",
  "stranded",
  "newWrongWriters",
  "closing",
  "jumps",
  "pluginsKeptOff",
  "removals",
] as const;

export const isRisk = (node: NodePlan): boolean => RISKS.some((risk) => node[risk].length > 0);
