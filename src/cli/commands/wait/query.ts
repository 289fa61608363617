// What a node still lacks, once its kubelet is known to be alive. The judgement is that of `status`.

import { own, sortedSet } from "../../../model/collections.ts";
import { isKubeletsOwn } from "../../../model/kubelet-names.ts";
import { covers, isExtendedName } from "../../../model/names.ts";
import { type Node, namesOn } from "../../../model/node.ts";
import { podId } from "../../../model/pod.ts";
import { formatAmount } from "../../../model/quantity.ts";
import { describeStandingIn, isStandingIn } from "../../../model/stand-in.ts";
import { namesOf, plural, someOf } from "../../../model/text.ts";
import {
  type Assessment,
  assess,
  describeMissingDevice,
  hasDraDevices,
  hasGivenMinimum,
  planAssessed,
  policiesOf,
  showValue,
  valueOn,
} from "../../../plan/index.ts";
import type { NodeInput } from "../../fleet.ts";
import { status } from "../status/query.ts";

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

/** Whether the policies say how much of a name the node must have. */
function isDeclared({ context: { ownership, claims }, checks }: Assessment, name: string): boolean {
  const matches = ownership.plugins.get(name);
  if (matches && !hasGivenMinimum(name, matches)) return false;
  // A recreated Node may have only policies that ask for nothing, until its labels arrive.
  const asksForAny =
    checks.some(({ check }) => check.wanted !== 0) ||
    claims.active.some(({ resources }) => resources.some(({ learns }) => learns));
  return asksForAny && checks.some(({ check }) => covers(check.name, name));
}

/** Any other name is held to what the node had. Where that is unknown, it must be whole, and enough for the pods. */
function judgeUndeclared(input: NodeInput, { context: { record, ownership } }: Assessment, name: string) {
  const { node, pods } = input;
  const { capacity, allocatable = 0 } = valueOn(node, name);
  const actual = showValue(name, valueOn(node, name));
  const earlier = record.counts.find((each) => each.name === name)?.count;
  const isPlugins = own(node.othersWrote, name) === undefined && !isKubeletsOwn(node, name);
  const requested = pods.items.reduce(
    (sum, pod) => sum + (pod.stage === "finished" ? 0 : (pod.requests.get(name) ?? 0)),
    0,
  );
  // Nothing tells a plugin that is on its way from one that has gone for good, except a policy that has watched the node.
  const matches = ownership.plugins.get(name) ?? [];
  const least = capacity !== undefined && policiesOf(matches).length > 0 && !hasGivenMinimum(name, matches) ? 0 : 1;
  const wanted = earlier ?? Math.max(least, isPlugins ? (capacity ?? 0) : 0, isPlugins || !allocatable ? requested : 0);
  const needs = wanted > 1 ? `, and must have ${formatAmount(name, wanted)} allocatable` : "";
  const standingIn = isStandingIn(node) && allocatable > 0 && describeStandingIn(name);
  return {
    name,
    actual,
    isGuessed: earlier === undefined && wanted > 0,
    missing: standingIn || (allocatable < wanted ? `${name} is ${actual}${needs}` : undefined),
  };
}

/** `seen` are the names that the node has had since the command began. */
export function verdictOn(input: NodeInput, seen: readonly string[] = []): Verdict {
  const { node } = input;
  const assessed = assess(input);
  const plan = planAssessed(assessed);
  const found = status(input, assessed, plan);
  const rows = found.resources.filter(({ overruled }) => !overruled);
  const others = sortedSet([...namesOn(node).filter(isExtendedName), ...seen])
    .filter((name) => !isDeclared(assessed, name) && (has(node, name) || !hasDraDevices(input, name)))
    .filter((name) => !rows.some((row) => row.name === name && row.missing))
    .map((name) => judgeUndeclared(input, assessed, name));
  const guessed = others.filter(({ isGuessed }) => isGuessed);
  const resources = [...new Map([...rows, ...others].map(({ name, actual }) => [name, { name, actual }])).values()];
  const missing = others.flatMap((each) => each.missing ?? []);
  const notes =
    guessed.length > 0
      ? [
          `the earlier count of ${namesOf(guessed)} is unknown, so this waits until every device is healthy and the node's pods have enough`,
          guessed.some((each) => each.missing)
            ? "if a resource is meant to be 0, apply the policy all-plugins, which restock discover prints"
            : "with no policy for it, a value that is left over from before a reimage also counts as ready",
        ]
      : [];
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
