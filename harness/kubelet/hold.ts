// Takes the race out of a kubelet's start. It admits no pod until it has read its Node, so that read is kept waiting.
import { NODES } from "../api.ts";
import { valueIn } from "../objects.ts";
import { proxyFor } from "../proxy.ts";
import { eventually } from "../wait.ts";
import { NODE_NAME as NODE } from "./isolation.ts";

const USER = `system:node:${NODE}`;

/** A proxy through which a kubelet reaches the API server. */
export const kubeletProxyFor = (t, cluster) => proxyFor(t, cluster, { token: cluster.tokens[USER] });

/**
 * A kubelet behind this proxy registers and reports as usual, but admits its pods only once `check` accepts the Node. If
 * that never happens it is let go, so that the test fails on what then becomes of the pods. `list` is the read that waits.
 */
export function holdAdmission(t, api, proxy, check, { list = NODES, ...waiting } = {}) {
  let opened = null;
  proxy.decide = async ({ method, path }) => {
    if (method !== "GET" || !path.startsWith(`${list}?`)) return;
    // The kubelet is answered from the API server's cache, so that is where the Node must show it.
    opened ??= eventually(async () => check(await api.get(`${NODES}/${NODE}?resourceVersion=0`)), waiting).catch(
      (error) => t.diagnostic(`the kubelet was let go: ${error.message}`),
    );
    await opened;
  };
}

/** Settings for a kubelet that is held so. */
export async function admittingOnce(t, { cluster, api }, check, options = {}) {
  const proxy = await kubeletProxyFor(t, cluster);
  holdAdmission(t, api, proxy, check, options);
  return { flags: [`--kubeconfig=${cluster.kubeconfigFor(USER, { cluster: proxy.address })}`] };
}

/** As `admittingOnce`, for the 0/0 that restock, the guard or the kubelet itself is to write at this start. */
export async function admittingOnceStripped(t, machine, name, { flags = [], ...settings } = {}) {
  const held = await admittingOnce(t, machine, (node) => valueIn(node, name) === "0/0");
  return { ...settings, flags: [...flags, ...held.flags] };
}

/** A kubeconfig, and settings for a kubelet, with which the API server is down until `comeUp` is called. */
export async function withApiServerDown(t, { cluster }) {
  const proxy = await kubeletProxyFor(t, cluster);
  proxy.decide = () => "reset";
  const kubeconfig = cluster.kubeconfigFor(USER, { cluster: proxy.address });
  return { kubeconfig, flags: [`--kubeconfig=${kubeconfig}`], comeUp: () => (proxy.decide = () => undefined) };
}
