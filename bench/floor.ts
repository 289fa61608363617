// What the API server can do with no operator in the way.
import { finished } from "node:stream/promises";
import { NODES } from "../harness/api.ts";
import { DONGLE, values } from "../harness/objects.ts";
import { inParallel } from "./fleet.ts";

/** Sends restock's patch to each node, and throws the replies away. Gives the total time and each patch's. */
export async function patchAll({ api, tokens }, nodes, quantity, concurrency) {
  const patchMs = [];
  const startedAt = performance.now();
  await inParallel(nodes, concurrency, async ({ name, resourceVersion }) => {
    const sentAt = performance.now();
    const body = { metadata: { resourceVersion }, status: values({ [DONGLE]: quantity }) };
    const response = await api.open("PATCH", `${NODES}/${name}/status`, body, {
      type: "application/strategic-merge-patch+json",
      manager: "restock",
      // An administrator would be spared authorization and flow control.
      as: tokens.restock,
    });
    if (response.statusCode !== 200) throw new Error(`the floor's patch of ${name} got ${response.statusCode}`);
    await finished(response.resume());
    patchMs.push(performance.now() - sentAt);
  });
  return { ms: performance.now() - startedAt, patchMs };
}

/** Fetches a paged list, reading no more of each page than the token for the next. */
export async function discardList(api, path) {
  for (let token = ""; token !== undefined; ) {
    const response = await api.open("GET", `${path}${token && `&continue=${token}`}`);
    if (response.statusCode !== 200) throw new Error(`${path} got ${response.statusCode}`);
    let head = "";
    await finished(
      response.on("data", (chunk) => {
        if (head.length < 1000) head += chunk.toString("utf8", 0, 1000);
      }),
    );
    token = /"continue":"([^"]+)"/.exec(head)?.[1];
  }
}
