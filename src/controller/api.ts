// The requests that the controller and the commands have in common.
import { type KubeClient, MERGE, STRATEGIC_MERGE } from "../kube/client.ts";
import { list } from "../kube/list.ts";
import { NODES, onNode, type Resource, SLICES } from "../kube/resources.ts";
import { type Slice, slimSlice } from "../model/dra.ts";
import { GROUP, KIND, PLURAL, VERSION } from "../model/policy.ts";

export const POLICIES: Resource = { kind: KIND, plural: PLURAL, group: GROUP, versions: [VERSION] };

// These three give the Node as it came, since the controller often has no need to parse it.
export const getNode = (client: KubeClient, name: string): Promise<Buffer> =>
  client.bytes({ verb: "get", resource: NODES, name });

export const patchNodeStatus = (client: KubeClient, name: string, body: object, fence?: () => void): Promise<Buffer> =>
  client.bytes({
    verb: "patch",
    resource: NODES,
    name,
    subresource: "status",
    contentType: STRATEGIC_MERGE,
    body,
    fence,
  });

export const patchNode = (client: KubeClient, name: string, body: object, fence?: () => void): Promise<Buffer> =>
  client.bytes({ verb: "patch", resource: NODES, name, contentType: MERGE, body, fence });

export const listSlicesOn = async (client: KubeClient, name: string): Promise<Slice[]> =>
  (await list(client, { resource: SLICES, query: { fieldSelector: onNode(name) } }, slimSlice)).items;
