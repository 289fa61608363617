import type { ResourceWriter } from "../../kubelet/refusal.ts";
import { type Node, namesOwnedByNfd } from "../../model/node.ts";
import { isExact } from "../claims/ownership.ts";
import type { Remembered } from "../claims/remembered.ts";
import type { Context } from "../context.ts";
import type { ListedNames } from "../record/schema.ts";
import { wrongWriterOf } from "./evidence.ts";

/** The node and its records as a plan leaves them. */
export interface Planned {
  readonly node: Node;
  readonly listed: ListedNames;
  readonly remembered: readonly Remembered[];
}

/** Who writes each extended name on a node, by its policies, else by its records, else by `managedFields`. */
export function resourceWriters(
  context: Context,
  { node, listed: record, remembered }: Planned,
): (name: string) => ResourceWriter {
  const {
    ownership,
    devices: { served },
  } = context;
  return (name) => {
    const matches = ownership.plugins.get(name) ?? [];
    if (isExact(matches)) return wrongWriterOf(node, name) === undefined ? "plugin" : "advertised";
    if (served.has(name)) return "plugin";
    if (ownership.advertised.has(name) || record.advertised.includes(name) || namesOwnedByNfd(node).includes(name))
      return "advertised";
    if ([record, ...remembered].some(({ plugins }) => plugins.includes(name))) return "plugin";
    // A zero says nothing of its writer: the kubelet zeroes both kinds, and restock zeroes plugins' names.
    if (node.kubeletWrote && (node.capacity.get(name) ?? 0) > 0)
      return node.kubeletWrote.includes(name) ? "plugin" : "advertised";
    return matches.length > 0 ? "plugin" : "unknown";
  };
}
