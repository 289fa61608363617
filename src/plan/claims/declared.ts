// What each entry of a policy asks of one node.

import type { ValidPolicy } from "../../api/policy.ts";
import { own } from "../../model/collections.ts";
import { EVERY_PLUGIN } from "../../model/names.ts";
import type { Node } from "../../model/node.ts";
import { type Count, parseAmount, parseCount } from "../../model/quantity.ts";
import type { Problem, Reason } from "../effects.ts";
import type { Declared } from "../record/schema.ts";

/** With what is needed only while the policy is there, and so is not stored. */
export interface Entry extends Declared {
  /** Why it has no count. */
  readonly problem?: Problem | undefined;
  /** The count is in the policy itself, and is not worked out from the node. */
  readonly isFixed?: boolean;
  readonly pruneAfterSeconds?: number | undefined;
}

type Amount = Pick<Entry, "count" | "problem" | "isFixed">;

const waiting = (resource: string, reason: Reason, why: string): Amount => ({
  problem: { resource, reason, message: `${resource}: ${why}` },
});

const checked = (resource: string, source: string, count: Count): Amount =>
  count.kind === "count" ? { count: count.count } : waiting(resource, "InvalidValue", `${source} ${count.why}`);

export const brokenExpression = (resource: string, why: string): Problem => ({
  resource,
  reason: "InvalidExpression",
  message: `${resource}: the expression is broken: ${why}`,
});

export function entriesOf({ spec, expressions }: ValidPolicy, node: Node): Entry[] {
  const amountOf = (name: string, label: string | undefined, source: string, fixed: string | number): Amount => {
    if (label !== undefined) {
      const text = own(node.labels, label);
      if (text === undefined) return waiting(name, "MissingLabel", `the node has no label ${label}`);
      return checked(name, `the label ${label}:`, parseCount(text));
    }
    const expression = expressions.get(name);
    if (!expression) return { ...checked(name, source, parseCount(fixed)), isFixed: true };
    if (expression.kind === "broken") return { problem: brokenExpression(name, expression.why) };
    const result = expression.evaluate(node);
    if (result.kind !== "missing") return checked(name, "the expression's result", result);
    return waiting(name, "MissingInput", `the expression reads ${result.key}, which is absent or 0 on the node`);
  };
  const { advertise = [], devicePlugins = [], waitFor = [], draDrivers = [], nodeConditions = [] } = spec;
  return [
    ...advertise.map(
      ({ name, fromLabel, quantity = "" }): Entry => ({
        list: "advertise",
        name,
        ...amountOf(name, fromLabel, "the quantity", quantity),
      }),
    ),
    ...devicePlugins.map((entry): Entry => {
      const { name, minimumFromLabel, minimum, minimumExpression, allHealthy, draDriver, pruneAfterSeconds } = entry;
      return {
        list: "devicePlugins",
        name,
        ...amountOf(name, minimumFromLabel, "the minimum", minimum ?? (name === EVERY_PLUGIN ? 0 : 1)),
        learns: (minimum ?? minimumFromLabel ?? minimumExpression) === undefined || undefined,
        allHealthy: allHealthy || undefined,
        draDriver,
        pruneAfterSeconds,
      };
    }),
    ...waitFor.map(
      ({ name, minimum = 1 }): Entry => ({ list: "waitFor", name, count: parseAmount(name, minimum) ?? 0 }),
    ),
    ...draDrivers.map(({ name, minimum }): Entry => ({ list: "draDrivers", name, count: minimum })),
    ...nodeConditions.map(({ type, status }): Entry => ({ list: "nodeConditions", name: type, status })),
  ];
}
