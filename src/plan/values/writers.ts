import type { ResourceWriter } from "../../kubelet/refusal.ts";
import { type Node, namesOwnedByNfd } from "../../model/node.ts";
import type { Context } from "../claims/context.ts";
import { isExact } from "../claims/ownership.ts";
import type { ListedNames } from "../record/record.ts";
import { wrongWriterOf } from "./evidence.ts";

/** Who writes an extended name on a node: by its policies, else by its record, else by `managedFields`. */
export function writerOf(context: Context, node: Node, listed: ListedNames, name: string): ResourceWriter {
  const { ownership, devices } = context;
  const matches = ownership.plugins.get(name) ?? [];
  if (isExact(matches)) return wrongWriterOf(context, node, name) === undefined ? "plugin" : "advertised";
  if (devices.draNames.has(name)) return "plugin";
  if (ownership.advertised.has(name) || listed.advertised.includes(name) || namesOwnedByNfd(node).includes(name))
    return "advertised";
  if (listed.plugins.includes(name) || listed.releasedPlugins.includes(name)) return "plugin";
  // A zero says nothing of its writer: the kubelet zeroes both kinds, and restock zeroes plugins' names.
  if (node.kubeletWrote && (node.capacity.get(name) ?? 0) > 0)
    return node.kubeletWrote.includes(name) ? "plugin" : "advertised";
  return matches.length > 0 ? "plugin" : "unknown";
}
