// What a node has lost, by any cause, and is still served for the policy's `releaseAfterSeconds`.

import { isValid, type ValidPolicy } from "../../api/policy.ts";
import { DEFAULT_RELEASE_SECONDS } from "../../api/schema.ts";
import { own } from "../../model/collections.ts";
import type { Node } from "../../model/node.ts";
import { someOf } from "../../model/text.ts";
import { startedOrNow, timestamp } from "../../model/time.ts";
import type { PlanInput } from "../context.ts";
import { type GateRecord, isClosed, type PolicyRecord } from "../record/schema.ts";

export type Release = PolicyRecord & { readonly lostAt: number; readonly releaseAfterSeconds: number };

/** `restock release` lists here the policies whose wait is to end. The node's next plan answers it, and removes it. */
export const RELEASE_NOW = "restock.dev/release-now";

export const releaseRequestOf = ({ annotations }: Node): string[] => own(annotations, RELEASE_NOW)?.split(",") ?? [];

export const releasedAt = ({ lostAt, releaseAfterSeconds }: Release): number => lostAt + releaseAfterSeconds * 1000;

/** What of a record no live policy, and no other writer, has taken. `isTaken` says so of a name. */
function lossOf(
  owner: PolicyRecord,
  live: readonly ValidPolicy[],
  isTaken: (name: string) => boolean,
): PolicyRecord | undefined {
  const isSelected = live.some(({ name }) => name === owner.name);
  const lostPolicy = !isSelected && (owner.lostAt === undefined || owner.lostPolicy === true);
  const advertised = owner.advertised.filter((name) => !isTaken(name));
  const plugins = owner.plugins.filter((name) => !isTaken(name));
  // Taking the gate out of a policy is an off switch, and works at once.
  const keepsGate = lostPolicy && live.every(({ spec }) => spec.gate?.taintKey !== owner.gate?.key || !spec.gate);
  const gate = keepsGate ? owner.gate : undefined;
  const isUnserved = lostPolicy && live.length === 0;
  if (advertised.length + plugins.length === 0 && !isClosed(gate) && !isUnserved) return undefined;
  const values = owner.values.filter(({ name }) => advertised.includes(name));
  const awaitedBy = plugins.length > 0 ? (owner.awaitedBy ?? owner.gate?.key) : undefined;
  const kept = { advertised, plugins, values, gate, awaitedBy, lostPolicy: lostPolicy || undefined };
  return { ...owner, ...kept, kubeletWrote: [], supply: [] };
}

/** `owners` are the records that are not frozen. `ended` are the losses whose time is up with this plan. */
export function releasesOf(
  { node, policies, now, skipsReleaseWait, holdsReleases }: PlanInput,
  owners: readonly PolicyRecord[],
  live: readonly ValidPolicy[],
  isTaken: (name: string) => boolean,
): { releases: Release[]; ended: Release[] } {
  const losses = owners.flatMap((owner): Release[] => {
    const loss = lossOf(owner, live, isTaken);
    if (!loss) return [];
    // While the policy exists it has the say, so that lowering the field ends a wait.
    const policy = policies.filter(isValid).find(({ name }) => name === owner.name);
    const releaseAfterSeconds = (policy?.spec ?? owner).releaseAfterSeconds ?? DEFAULT_RELEASE_SECONDS;
    const lostAt = startedOrNow(owner.lostAt, now);
    return [{ ...loss, lostAt, releaseAfterSeconds }];
  });
  const isDue = (loss: Release) => !holdsReleases && (loss.releaseAfterSeconds === 0 || now >= releasedAt(loss));
  const isOver = (loss: Release) => skipsReleaseWait || isDue(loss) || releaseRequestOf(node).includes(loss.name);
  return { releases: losses.filter((loss) => !isOver(loss)), ended: losses.filter(isOver) };
}

export function describeRelease(release: Release): string {
  const { advertised, plugins, gate, lostPolicy } = release;
  const ends = [
    ...(advertised.length > 0 ? [`withdraws ${someOf(advertised, 5)}`] : []),
    ...(plugins.length > 0 ? [`stops stripping ${someOf(plugins, 5)}`] : []),
    ...(gate ? [`lets go of the gate ${gate.key}`] : []),
  ];
  const cause = lostPolicy ? "no longer selects the node, or is gone" : "no longer declares all that it did";
  return `the policy ${release.name} ${cause}; at ${timestamp(releasedAt(release))} restock ${ends.join(", ") || "lets go of the node"}`;
}

/** The gate that a returning policy finds: closed if it was, or if the node has booted with no gate to answer that. */
export function owedGate({ gate, rebooted }: Pick<PolicyRecord, "gate" | "rebooted">): GateRecord | undefined {
  if (gate && rebooted) return { key: gate.key, phase: "closed" };
  return isClosed(gate) ? gate : undefined;
}
