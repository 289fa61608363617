// The requests about one node that the controller and the commands have in common.

import { type Slice, slimSlice } from "../model/dra.ts";
import { type Node, type NodePatch, type RawNode, slimNode } from "../model/node.ts";
import { type KubeClient, MERGE, STRATEGIC_MERGE } from "./client.ts";
import { hasStatus } from "./errors.ts";
import { list } from "./list.ts";
import { NODES, onNode, SLICES } from "./resources.ts";

export const getNode = (client: KubeClient, name: string): Promise<RawNode> =>
  client.json({ verb: "get", resource: NODES, name });

export const patchNodeStatus = (
  client: KubeClient,
  name: string,
  body: NodePatch,
  fence?: () => void,
): Promise<RawNode> =>
  client.json({
    verb: "patch",
    resource: NODES,
    name,
    subresource: "status",
    contentType: STRATEGIC_MERGE,
    body,
    fence,
  });

export const patchNode = (client: KubeClient, name: string, body: NodePatch, fence?: () => void): Promise<RawNode> =>
  client.json({ verb: "patch", resource: NODES, name, contentType: MERGE, body, fence });

export const listSlicesOn = async (client: KubeClient, name: string): Promise<Slice[]> =>
  (await list(client, { resource: SLICES, query: { fieldSelector: onNode(name) } }, slimSlice)).items;

const ATTEMPTS = 10;

/** Runs `edit`, and again on the newer node each time that another writer got there first. */
export async function editNode<T>(client: KubeClient, first: Node, edit: (node: Node) => Promise<T>): Promise<T> {
  for (let attempt = 1, node = first; ; attempt++) {
    try {
      return await edit(node);
    } catch (error) {
      if (!hasStatus(error, 409) || attempt === ATTEMPTS) throw error;
      node = slimNode(await getNode(client, node.name));
    }
  }
}
