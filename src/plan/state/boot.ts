import { own } from "../../model/collections.ts";
import type { Node } from "../../model/node.ts";
import { BOOT, type NodeRecord, policyRecordOf } from "./record.ts";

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

export const hasRebooted = (node: Node): boolean => isNewBoot(own(node.annotations, BOOT), node.boot);

/** Whether the node has booted since this policy last acted on it. */
export const isNewBootFor = (policy: string, node: Node, record: NodeRecord): boolean =>
  isNewBoot(policyRecordOf(record, policy)?.boot ?? record.boot, node.boot);

/** Only a new `bootID` shows that the containers were stopped. A machine's other identities can change under them. */
export const isNewBootIdFor = (policy: string, node: Node, record: NodeRecord): boolean =>
  isNewBoot((policyRecordOf(record, policy)?.boot ?? record.boot)?.split("/")[0], node.boot);
