// The requests about one node that the controller and the commands have in common.

import { type Slice, slimSlice } from "../model/dra.ts";
import type { NodePatch, RawNode } from "../model/node.ts";
import { type KubeClient, MERGE, STRATEGIC_MERGE } from "./client.ts";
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
