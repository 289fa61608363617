// What a node has lost, by any cause, and is still served for the policy's `releaseAfterSeconds`.

import { own } from "../../model/collections.ts";
import type { Node } from "../../model/node.ts";
import { parseCount } from "../../model/quantity.ts";
import { someOf } from "../../model/text.ts";
import { timestamp } from "../../model/time.ts";
import type { PlannedEvent } from "../effects.ts";
import { STATE, UNKNOWN_POLICY } from "../record/record.ts";
import type { Claim } from "../record/schema.ts";

export interface ReleasingClaim extends Claim {
  readonly phase: "releasing";
  readonly since: number;
  readonly releaseAfterSeconds: number;
  /** The node has lost the policy itself, and not only some of its names. */
  readonly hasLeft: boolean;
  /** The node has booted since the claim last saw it. */
  readonly rebooted: boolean;
}

/**
 * `restock release` lists here the policies whose wait is to end, and as `NAME=COUNT` the lower counts that it accepts.
 * The node's next plan answers it, and removes it.
 */
export const RELEASE_NOW = "restock.dev/release-now";

export const releaseRequestOf = ({ annotations }: Node): string[] => own(annotations, RELEASE_NOW)?.split(",") ?? [];

export function acceptedCountOf(node: Node, name: string): number | undefined {
  const request = releaseRequestOf(node).find((each) => each.startsWith(`${name}=`));
  const parsed = request === undefined ? undefined : parseCount(request.slice(name.length + 1));
  return parsed?.kind === "count" ? parsed.count : undefined;
}

export const releasedAt = ({ since, releaseAfterSeconds }: ReleasingClaim): number =>
  since + releaseAfterSeconds * 1000;

function causeOf({ policy, hasLeft }: ReleasingClaim): string {
  if (policy === UNKNOWN_POLICY)
    return `the annotation ${STATE} could not be read, and the node has resources or taints that no policy declares`;
  return `the policy ${policy} ${hasLeft ? "no longer selects the node, or was deleted" : "has dropped a resource"}`;
}

export function describeRelease(release: ReleasingClaim): string {
  const { plugins, gate, hasLeft } = release;
  const advertised = release.advertised.map(({ name }) => name);
  const ends = [
    ...(advertised.length > 0 ? [`removes ${someOf(advertised, 5)}`] : []),
    ...(plugins.length > 0 ? [`stops setting ${someOf(plugins, 5)} to 0 at a boot`] : []),
    ...(gate && hasLeft ? [`stops managing the gate ${gate.key}`] : []),
  ];
  return `${causeOf(release)}; at ${timestamp(releasedAt(release))} restock ${ends.join(", ") || "stops managing the node"}`;
}

/** A wait is announced as it begins, since a deleted policy has no status left to say so. */
export const releaseEvents = (releasing: readonly ReleasingClaim[], stored: readonly Claim[]): PlannedEvent[] =>
  releasing
    .filter(({ policy, since }) => !stored.some((old) => old.policy === policy && old.since === since))
    .map((release) => ({ type: "Warning", reason: "ReleasePending", note: describeRelease(release) }));
