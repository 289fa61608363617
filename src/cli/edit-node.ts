import type { KubeClient } from "../kube/client.ts";
import { hasStatus } from "../kube/errors.ts";
import { getNode } from "../kube/nodes.ts";
import { type Node, slimNode } from "../model/node.ts";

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
