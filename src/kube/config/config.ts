// Which server to talk to, by which route and as whom.
import { existsSync, readFileSync, statSync } from "node:fs";
import { isIPv6 } from "node:net";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { type Cluster, findCluster, findContext, findUser, readKubeconfig, type User } from "./kubeconfig.ts";
import { isLoopback, proxyFor } from "./proxy.ts";

export interface ConfigOptions {
  readonly kubeconfig?: string | undefined;
  readonly context?: string | undefined;
}

export interface Config {
  /** The kubeconfigs that it came from; none in a pod. */
  readonly paths: readonly string[];
  readonly context: string;
  readonly namespace: string;
  readonly server: URL;
  readonly proxy: URL | undefined;
  readonly cluster: Cluster;
  readonly user: User;
}

const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";

function routeTo({ server: address = "", "proxy-url": proxyUrl }: Cluster): Pick<Config, "server" | "proxy"> {
  const server = URL.parse(address.includes("://") ? address : `http://${address}`);
  if (!server || !/^https?:$/.test(server.protocol))
    throw new Error(`the kubeconfig's server "${address.replace(/[^/]*@/, "")}" is not an http or https URL`);
  return { server, proxy: proxyFor(server, proxyUrl, process.env) };
}

function fromServiceAccount(): Config | undefined {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = "443" } = process.env;
  const [tokenFile, namespaceFile] = [join(SERVICE_ACCOUNT, "token"), join(SERVICE_ACCOUNT, "namespace")];
  if (!host || !existsSync(tokenFile)) return undefined;
  const cluster = {
    server: `https://${isIPv6(host) ? `[${host}]` : host}:${port}`,
    "certificate-authority": join(SERVICE_ACCOUNT, "ca.crt"),
  };
  const namespace = (existsSync(namespaceFile) && readFileSync(namespaceFile, "utf8").trim()) || "default";
  return { paths: [], context: "", namespace, ...routeTo(cluster), cluster, user: { tokenFile } };
}

/** Undefined if the files have no context, and none is asked for. */
function fromFiles(paths: readonly string[], wanted: string | undefined): Config | undefined {
  const files = paths.map(readKubeconfig);
  const name = wanted ?? files.map((file) => file["current-context"]).find(Boolean);
  const context = name ? findContext(files, name) : undefined;
  if (!name || !context) {
    const known = new Set(files.flatMap(({ contexts = [] }) => contexts.flatMap((each) => each?.name ?? [])));
    if (!name && known.size === 0) return undefined;
    const lack = name ? `no context "${name}"` : "no current context";
    throw new Error(`the kubeconfig has ${lack}; pass --context (it has: ${[...known].join(", ") || "none"})`);
  }
  const cluster = findCluster(files, context.cluster);
  if (!cluster?.server) throw new Error(`the context "${name}" names no cluster with a server`);
  const { server, proxy } = routeTo(cluster);
  const user = findUser(files, context.user) ?? {};
  // kubectl sends no credentials over plain HTTP. restock does where they cannot leave this machine, as to a sidecar.
  const isPrivate =
    server.protocol === "https:" || (cluster.server.startsWith("http:") && isLoopback(server) && !proxy);
  const impersonation = Object.fromEntries(Object.entries(user).filter(([field]) => /^as(-|$)/.test(field)));
  const namespace = context.namespace?.trim() || "default";
  return { paths, context: name, namespace, server, proxy, cluster, user: isPrivate ? user : impersonation };
}

/** Finds the configuration as kubectl does, but never falls back from a named file, or to a default address. */
export function loadConfig({ kubeconfig, context }: ConfigOptions): Config {
  const listed =
    kubeconfig === undefined ? (process.env.KUBECONFIG ?? "").split(delimiter).filter(Boolean) : [kubeconfig];
  const candidates = listed.length > 0 ? listed : [join(homedir(), ".kube", "config")];
  const paths = candidates.filter((path) => path === kubeconfig || existsSync(path));
  const config =
    (paths.length > 0 ? fromFiles(paths, context) : undefined) ??
    (listed.length === 0 && !context ? fromServiceAccount() : undefined);
  if (config) return config;
  const lack = paths.length > 0 ? `no context in ${paths.join(" or ")}` : `no kubeconfig at ${candidates.join(" or ")}`;
  throw new Error(`no cluster is configured: found ${lack}. Pass --kubeconfig or set KUBECONFIG`);
}

/**
 * The same context as its files now have it. The name is pinned, and so is the server, so that neither
 * `kubectl config use-context` nor a new file can send another cluster's token here.
 */
export function reloadConfig(config: Config): Config {
  // A pipe, as in `--kubeconfig <(...)`, can be read only once.
  const canReload = config.paths.every((path) => statSync(path, { throwIfNoEntry: false })?.isFile());
  const fresh = canReload ? fromFiles(config.paths, config.context || undefined) : undefined;
  return fresh?.server.href === config.server.href && fresh.proxy?.href === config.proxy?.href ? fresh : config;
}
