import type { Expression } from "../../api/expression.ts";
import type { ValidPolicy } from "../../api/policy.ts";
import type { AdvertiseEntry, PluginEntry } from "../../api/schema.ts";
import { own } from "../../model/collections.ts";
import type { Node } from "../../model/node.ts";
import { type Count, parseCount } from "../../model/quantity.ts";
import type { Problem, Reason } from "../problem.ts";
import type { PolicyRecord } from "../record/schema.ts";

export type Resolved = { kind: "value"; count: number } | { kind: "waiting"; problem: Problem };

const waiting = (resource: string, reason: Reason, why: string): Resolved => ({
  kind: "waiting",
  problem: { resource, reason, message: `${resource}: ${why}` },
});

const checked = (resource: string, source: string, count: Count): Resolved =>
  count.kind === "count"
    ? { kind: "value", count: count.count }
    : waiting(resource, "InvalidValue", `${source} ${count.why}`);

function fromLabel(resource: string, label: string, node: Node): Resolved {
  const text = own(node.labels, label);
  if (text === undefined) return waiting(resource, "MissingLabel", `the node has no label ${label}`);
  return checked(resource, `the label ${label}:`, parseCount(text));
}

export const brokenExpression = (resource: string, why: string): Problem => ({
  resource,
  reason: "InvalidExpression",
  message: `${resource}: the expression is broken: ${why}`,
});

function fromExpression(resource: string, expression: Expression, node: Node): Resolved {
  if (expression.kind === "broken") return { kind: "waiting", problem: brokenExpression(resource, expression.why) };
  const result = expression.evaluate(node);
  if (result.kind !== "missing") return checked(resource, "the expression's result", result);
  return waiting(resource, "MissingInput", `the expression reads ${result.key}, which is absent or 0 on the node`);
}

/** The value that an `advertise` entry asks for on this node. */
export function declaredValue(policy: ValidPolicy, entry: AdvertiseEntry, node: Node): Resolved {
  const { name, fromLabel: label, quantity = "" } = entry;
  if (label !== undefined) return fromLabel(name, label, node);
  const expression = policy.expressions.get(name);
  return expression ? fromExpression(name, expression, node) : checked(name, "the quantity", parseCount(quantity));
}

/** The least that a `devicePlugins` entry asks for on this node. */
export function declaredMinimum(policy: ValidPolicy, entry: PluginEntry, node: Node): Resolved {
  const { name, minimumFromLabel: label, minimum = 1 } = entry;
  if (label !== undefined) return fromLabel(name, label, node);
  const expression = policy.expressions.get(name);
  return expression ? fromExpression(name, expression, node) : checked(name, "the minimum", parseCount(minimum));
}

/** What was last declared for a name, for a node that has lost it. The first release recorded no values. */
export function recordedValue({ values }: PolicyRecord, name: string): Resolved {
  const count = values.find((value) => value.name === name)?.count;
  return count === undefined ? waiting(name, "ReleasePending", "its value is not on record") : { kind: "value", count };
}
