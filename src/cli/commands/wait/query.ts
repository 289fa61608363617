// What a node still lacks, once its kubelet is known to be alive. The judgement is that of `status`.

import { sortedSet } from "../../../model/collections.ts";
import { isExtendedName } from "../../../model/names.ts";
import { type Node, namesOn } from "../../../model/node.ts";
import { podId } from "../../../model/pod.ts";
import { describeStandingIn, isStandingIn } from "../../../model/stand-in.ts";
import { plural, someOf } from "../../../model/text.ts";
import { assess, describeMissingDevice, hasDraDevices, planNode, showValue, valueOn } from "../../../plan/index.ts";
import type { NodeInput } from "../../fleet.ts";
import { type NodeStatus, status } from "../status/query.ts";

export interface Verdict {
  readonly name: string;
  readonly ready: boolean;
  /** What the node lacks, in words. */
  readonly missing: readonly string[];
  /** What was waited for, with its value. */
  readonly resources: readonly { readonly name: string; readonly actual: string | null }[];
  readonly notes: readonly string[];
}

export const notYet = (name: string, why: string): Verdict => ({
  name,
  ready: false,
  missing: [why],
  resources: [],
  notes: [],
});

const has = (node: Node, name: string): boolean => (node.allocatable.get(name) ?? 0) > 0;

/** The extended resources that the node has. A Node that is made anew lists none until their writers are back. */
export const allocatableNames = (node: Node): string[] =>
  namesOn(node).filter((name) => isExtendedName(name) && has(node, name));

type Findings = Pick<Verdict, "missing" | "resources" | "notes">;

function byPolicies(input: NodeInput, { resources, undeclared }: NodeStatus): Findings {
  const ignored = undeclared.filter(({ name }) => !has(input.node, name) && !hasDraDevices(input, name));
  return {
    missing: [],
    resources: resources.filter(({ overruled }) => !overruled).map(({ name, actual }) => ({ name, actual })),
    notes: ignored.map(
      ({ name, actual }) => `${name} is ${actual}, but no policy declares it, so it was not waited for`,
    ),
  };
}

/** Nothing tells a name whose plugin is on its way from one that has gone for good, so every name counts. */
function byItsOwnNames(input: NodeInput, seen: readonly string[]): Findings {
  const { node, holdsReleases } = input;
  const names = sortedSet([...namesOn(node).filter(isExtendedName), ...seen]).filter(
    (name) => has(node, name) || !hasDraDevices(input, name),
  );
  const resources = names.map((name) => ({ name, actual: showValue(name, valueOn(node, name)) }));
  const lacking = resources.filter(({ name }) => !has(node, name));
  const why = holdsReleases ? "the cluster has no NodeResourcePolicy CRD" : "no policy requires anything of it";
  return {
    missing: [
      ...lacking.map(({ name, actual }) => `${name} is ${actual}`),
      ...names.filter((name) => isStandingIn(node) && has(node, name)).map(describeStandingIn),
    ],
    resources,
    notes: [
      `${why}, so this waits for at least 1 of each extended resource that the node lists`,
      lacking.length > 0
        ? "if a resource is meant to be 0, declare the others in a policy"
        : "without a policy, a value that is left over from before a reimage also counts as ready",
    ],
  };
}

/** `seen` are the names that the node has had since the command began. */
export function verdictOn(input: NodeInput, seen: readonly string[] = []): Verdict {
  const [assessed, plan] = [assess(input), planNode(input)];
  const found = status(input, assessed, plan);
  // A recreated Node may have only policies that ask for nothing, until its labels arrive.
  const isDescribed = found.resources.some(
    ({ policy, declared }) => found.policies.includes(policy) && declared !== "0",
  );
  const { missing, resources, notes } = isDescribed ? byPolicies(input, found) : byItsOwnNames(input, seen);
  // On a paused node, only the results tell of the writes that are due, such as the strip of a stale value.
  const withheld = plan.results
    .filter(({ state, policy }) => state === "waiting" && !policy.spec.dryRun)
    .flatMap(({ problems }) => problems.filter(({ reason }) => reason === "Paused"));
  const all = new Set([
    ...(found.state === "down" ? ["it is down"] : []),
    ...found.resources.filter((each) => each.missing).map(({ name, message }) => message ?? `${name} is missing`),
    ...missing,
    ...found.gates.map(({ key }) => `the gate ${key} is closed`),
    ...found.heldPods.map((pod) => `${podId(pod)} is held until the plugin for ${pod.resource} registers`),
    ...assessed.yetToRestart.map(({ pod }) => `${podId(pod)} has yet to start again after the reboot`),
    ...assessed.withoutDevice
      .filter(({ isDeviceGone }) => isDeviceGone)
      .map((each) => `${podId(each.pod)}: ${describeMissingDevice(each)}`),
    // With no CRD there is no controller to wait for.
    ...(input.holdsReleases ? [] : found.unwritten).map((change) => `the controller has yet to write this: ${change}`),
    ...withheld.map(({ message }) => message),
  ]);
  const [refused, lacking] = [found.refusedPods.length, found.podsWithoutDevice.map(podId)];
  return {
    name: found.name,
    ready: all.size === 0,
    missing: [...all],
    resources,
    notes: [
      ...notes,
      ...(refused > 0 ? [`its kubelet has refused ${plural(refused, "pod")}; see restock recover`] : []),
      ...(lacking.length > 0 ? [`${someOf(lacking, 5)} may be running without a device; see restock recover`] : []),
    ],
  };
}
