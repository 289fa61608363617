import type { ValidPolicy } from "../../api/policy.ts";
import { own } from "../../model/collections.ts";
import type { Node } from "../../model/node.ts";
import type { Context } from "../context.ts";
import { BOOT, type NodeRecord, policyRecordOf } from "../record/schema.ts";
import type { PluginMatch } from "./ownership.ts";
import { type Remembered, succeeds } from "./remembered.ts";

/** Whether an identity is not the recorded one. An empty part says nothing, on either side. */
export function isNewBoot(recorded: string | undefined, current: string): boolean {
  if (recorded === undefined || recorded === current) return false;
  const before = recorded.split("/");
  return current.split("/").some((part, index) => part !== "" && !!before[index] && part !== before[index]);
}

/** The identity to record. A part that the node leaves empty keeps its last value, so that a later change shows. */
export function nextBoot(recorded: string | undefined, current: string): string | undefined {
  const before = recorded?.split("/") ?? [];
  const parts = current.split("/").map((part, index) => part || before[index] || "");
  return parts.some(Boolean) ? parts.join("/") : undefined;
}

/** A machine's other identities can change under its running containers. With the same `bootID`, that is no reboot. */
export function isReboot(recorded: string | undefined, current: string): boolean {
  const [before, after] = [recorded?.split("/")[0], current.split("/")[0]];
  return isNewBoot(recorded, current) && !(after !== "" && before === after);
}

export const hasRebooted = (node: Node): boolean => isNewBoot(own(node.annotations, BOOT), node.boot);

/** The boot in which restock last acted on the node for this policy. */
export function bootSeenBy(
  policy: ValidPolicy,
  record: NodeRecord,
  remembered: readonly Remembered[],
): string | undefined {
  const owner = policyRecordOf(record, policy.name);
  return (owner ?? remembered.find((each) => succeeds(policy, each)))?.boot ?? record.boot;
}

/** The boots in which restock last acted on a plugin's name, one for each that has a claim to it. */
export function bootsSeenFor(
  { record, remembered, ownership }: Context,
  name: string,
  matches: readonly PluginMatch[],
): (string | undefined)[] {
  const memory = remembered.find(({ plugins }) => plugins.includes(name));
  if (memory) return [memory.boot ?? record.boot];
  const released = ownership.releases.find(({ plugins }) => plugins.includes(name));
  return matches.map(({ policy }) => (policy ? policyRecordOf(record, policy.name) : released)?.boot ?? record.boot);
}
