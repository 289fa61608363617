import type { V1LabelSelector, V1NodeSelectorRequirement } from "@kubernetes/client-node";
import { own, type Strings } from "./collections.ts";
import type { Wire } from "./wire.ts";

export type Requirement = Wire<V1NodeSelectorRequirement>;
export type LabelSelector = Wire<V1LabelSelector>;

export function parseInt64(text: string | undefined): bigint | undefined {
  if (text === undefined || !/^[+-]?\d+$/.test(text)) return undefined;
  const value = BigInt(text);
  return BigInt.asIntN(64, value) === value ? value : undefined;
}

/** Whether a label's value, or its absence, meets a requirement. `Gt` and `Lt` occur in node affinity only. */
export function meets({ operator, values = [] }: Requirement, value: string | undefined): boolean {
  switch (operator) {
    case "In":
      return value !== undefined && values.includes(value);
    case "NotIn":
      return value === undefined || !values.includes(value);
    case "Exists":
      return value !== undefined;
    case "DoesNotExist":
      return value === undefined;
    case "Gt":
    case "Lt": {
      const [actual, bound] = [parseInt64(value), parseInt64(values[0])];
      if (actual === undefined || bound === undefined) return false;
      return operator === "Gt" ? actual > bound : actual < bound;
    }
    default:
      return false;
  }
}

export function requirementsOf({ matchLabels = {}, matchExpressions = [] }: LabelSelector): Requirement[] {
  const equalities = Object.entries(matchLabels).map(([key, value]) => ({ key, operator: "In", values: [value] }));
  return [...equalities, ...matchExpressions];
}

export const matchesAll = (requirements: readonly Requirement[], labels: Strings): boolean =>
  requirements.every((requirement) => meets(requirement, own(labels, requirement.key)));

export function describeRequirement({ key, operator, values = [] }: Requirement): string {
  if (operator === "In" && values.length === 1) return `${key}=${values[0]}`;
  if (operator === "Exists") return key;
  if (operator === "DoesNotExist") return `!${key}`;
  if (operator === "Gt" || operator === "Lt") return `${key}${operator === "Gt" ? ">" : "<"}${values[0]}`;
  return `${key} ${operator.toLowerCase()} (${values.join(",")})`;
}

const OPERATORS: Strings = { "!=": "NotIn", notin: "NotIn", "<": "Lt", ">": "Gt" };

/** Parses kubectl's `-l` syntax, for nodes that come from a file and so cannot be filtered by the API server. */
export function parseSelector(text: string): Requirement[] {
  return text.split(/,(?![^(]*\))/).map((part) => {
    const term = part.trim();
    const presence = /^(!?)\s*([\w./-]+)$/.exec(term);
    if (presence) return { key: presence[2] ?? "", operator: presence[1] ? "DoesNotExist" : "Exists" };
    const [, key, sign, value] =
      /^([\w./-]+)\s*(==?|!=|<|>)\s*([\w.-]*)$/.exec(term) ??
      /^([\w./-]+)\s+(in|notin)\s*\(([\w.,\s-]*)\)$/.exec(term) ??
      [];
    if (key === undefined || value === undefined)
      throw new Error(`"${term}" is not a label selector, such as pool=gpu`);
    const operator = OPERATORS[sign ?? ""] ?? "In";
    return { key, operator, values: value.split(",").map((item) => item.trim()) };
  });
}
