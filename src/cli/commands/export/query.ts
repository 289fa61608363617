// What policies promise of a node that does not exist yet, for `restock export`. It never guesses: an autoscaler that
// expects a resource which its nodes do not get goes on buying nodes that the pod cannot use.

import { isValid, type Policy, strongestFirst, type ValidPolicy } from "../../../api/policy.ts";
import type { AdvertiseEntry } from "../../../api/schema.ts";
import { byName, groupBy } from "../../../model/collections.ts";
import type { DraNames } from "../../../model/dra.ts";
import { parseCount } from "../../../model/quantity.ts";
import { meets, type Requirement } from "../../../model/selector.ts";
import type { Document } from "../../documents.ts";
import { isFeatureLabel } from "../../late-labels.ts";

/** What one policy gives each of its nodes. */
export interface Offer {
  readonly policy: ValidPolicy;
  readonly quantities: ReadonlyMap<string, number>;
}

/** Each `whyNot` gives undefined for what the autoscaler can be told. */
export interface Autoscaler {
  whyNotSelector(policy: ValidPolicy): string | undefined;
  whyNotResource(name: string, policy: ValidPolicy): string | undefined;
  /** Why it would not take the gate's taint for a startup taint. */
  whyNotTaint(key: string): string | undefined;
  /** The offers come strongest first. */
  documents(offers: readonly Offer[]): Document[];
  /** What the user must set elsewhere. */
  advice(offer: Offer): string[];
}

export interface Export {
  readonly documents: readonly Document[];
  readonly advice: readonly string[];
  readonly untranslated: readonly string[];
}

/** Whether any set of labels meets all of these. */
function canBeMet(requirements: readonly Requirement[]): boolean {
  return [...groupBy(requirements, ({ key }) => key).values()].every((ofKey) => {
    const unlisted = "*";
    const candidates = [undefined, unlisted, ...ofKey.flatMap(({ values = [] }) => values)];
    return candidates.some((value) => ofKey.every((requirement) => meets(requirement, value)));
  });
}

const mayShareNodes = (a: ValidPolicy, b: ValidPolicy): boolean => canBeMet([...a.selector, ...b.selector]);

/** Labels that a node gets only once it runs: its own name, and what feature discovery finds on it. */
export const isSetOnRunningNode = (key: string): boolean => key === "kubernetes.io/hostname" || isFeatureLabel(key);

function quantityOf({ quantity, fromLabel }: AdvertiseEntry): number | string {
  const parsed = parseCount(quantity ?? "");
  if (parsed.kind === "count") return parsed.count;
  return `its value comes from ${fromLabel === undefined ? "an expression" : `the label ${fromLabel}`}`;
}

export function exportFor(autoscaler: Autoscaler, policies: readonly Policy[], draNames: DraNames): Export {
  const advice: string[] = [];
  const untranslated: string[] = [];
  for (const policy of policies.toSorted(byName)) {
    if (!isValid(policy)) untranslated.push(`the policy ${policy.name}: it is broken: ${policy.error}`);
    else if (policy.spec.dryRun) advice.push(`the policy ${policy.name} is in dryRun, so it gives a node nothing`);
  }
  const live = policies
    .filter(isValid)
    .filter(({ spec }) => !spec.dryRun)
    .sort(strongestFirst);

  /** By name, the stronger policies whose value the autoscaler is not told. */
  const untold = new Map<string, ValidPolicy[]>();
  function whyNotItsOwn(name: string, policy: ValidPolicy): string | undefined {
    if (draNames.has(name)) return "a DeviceClass serves it, so it is never advertised";
    const plugin = live.find(
      (other) => other.spec.devicePlugins?.some((entry) => entry.name === name) && mayShareNodes(other, policy),
    );
    if (plugin) return `the policy ${plugin.name} may select the same nodes, and lists it under devicePlugins`;
    const winner = untold.get(name)?.find((other) => mayShareNodes(other, policy));
    return winner && `the policy ${winner.name} may select the same nodes, and its value, which wins, is not exported`;
  }

  const offers: Offer[] = [];
  for (const policy of live) {
    const { advertise = [], gate } = policy.spec;
    if (advertise.length === 0 && !gate) continue;
    const refuse = (what: string, why: string) => untranslated.push(`${what} of the policy ${policy.name}: ${why}`);
    const whyUnseen = canBeMet(policy.selector) ? autoscaler.whyNotSelector(policy) : "no node can match it";
    if (whyUnseen && advertise.length > 0) refuse("the selector", whyUnseen);

    const quantities = new Map<string, number>();
    for (const entry of advertise) {
      const { name } = entry;
      const value = autoscaler.whyNotResource(name, policy) ?? whyNotItsOwn(name, policy) ?? quantityOf(entry);
      if (typeof value === "string") refuse(name, value);
      if (typeof value === "string" || whyUnseen) untold.set(name, [...(untold.get(name) ?? []), policy]);
      else quantities.set(name, value);
    }
    const whyNoTaint = gate && autoscaler.whyNotTaint(gate.taintKey);
    if (whyNoTaint) refuse("the gate", whyNoTaint);
    offers.push({ policy, quantities });
  }
  return {
    documents: autoscaler.documents(offers),
    advice: [...new Set([...advice, ...offers.flatMap(autoscaler.advice)])],
    untranslated,
  };
}
