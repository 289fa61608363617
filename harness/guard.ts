import { NODES } from "./api.ts";
import { CHART, mustHelm, set } from "./helm.ts";
import { DONGLE, nodeObject, valueIn, values } from "./objects.ts";
import { becomes } from "./wait.ts";

/** Installs the chart with no replica, and waits until the API server applies its guard, or has stopped doing so. */
export async function setGuard(cluster, enabled) {
  await mustHelm(cluster, [
    "upgrade",
    "--install",
    "restock",
    CHART,
    ...set({ replicaCount: 0, "crds.enabled": false, "guard.enabled": enabled }),
  ]);
  const { api } = cluster;
  const name = `trial-${crypto.randomUUID().slice(0, 8)}`;
  await api.create(
    NODES,
    nodeObject(name, {
      annotations: { "restock.dev/advertised": DONGLE, "restock.dev/plugins": "trial.io/device" },
      resources: { [DONGLE]: 1 },
    }),
  );
  const status = { ...values({ [DONGLE]: 0 }), nodeInfo: { bootID: "next" } };
  const headers = { "impersonate-user": `system:node:${name}`, "impersonate-group": "system:nodes" };
  await becomes(
    async () => {
      const node = await api.strategicPatch(`${NODES}/${name}/status?dryRun=All`, { status }, { headers });
      return [valueIn(node, DONGLE), valueIn(node, "trial.io/device")];
    },
    enabled ? ["1/1", "0/0"] : ["0/0", "absent"],
  );
  await api.delete(`${NODES}/${name}`);
}
