import { isOutOfService, isPaused, type Node } from "../model/node.ts";
import { type Change, changeOf, isPositive, showValue, type Value, valueOn } from "../plan/change.ts";
import { contextOf, type PlanInput } from "../plan/context.ts";
import { isStrippable } from "../plan/state/ownership.ts";

/** The zeroes that a strip would write at a new boot, for the names that have a value to test. */
export function probe(input: PlanInput): Change[] {
  const { node, ownership } = contextOf(input);
  if (node.ready !== "True" || isOutOfService(node))
    throw new Error(`${node.name} is not Ready, so its kubelet could not put a live value back`);
  if (isPaused(node)) throw new Error(`${node.name} is paused, and restock writes nothing to a paused node`);
  if (ownership.plugins.size === 0)
    throw new Error(
      `no live policy lists a resource of ${node.name} under devicePlugins, so there is nothing to probe`,
    );
  return [...ownership.plugins]
    .filter(([name, matches]) => isStrippable(node, name, matches) && isPositive(valueOn(node, name)))
    .map(([name]) => name)
    .sort()
    .map((name) => changeOf(node, "strip", name, 0, { kind: "probe" }));
}

function healthOf({ capacity, allocatable }: Value): "live" | "unhealthy" | "stale" {
  if (allocatable) return "live";
  // The kubelet keeps a plugin that has gone at N/0 for five minutes.
  return capacity ? "unhealthy" : "stale";
}

/** What has come back of a value that was zeroed. */
export function probeResult(node: Node, { resource, from }: Change) {
  const value = valueOn(node, resource);
  return {
    name: resource,
    before: showValue(resource, from),
    after: showValue(resource, value),
    result: healthOf(value),
  };
}
