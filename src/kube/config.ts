import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import yaml from "js-yaml";
import { messageOf } from "../model/text.ts";

export interface ConfigOptions {
  readonly kubeconfig?: string | undefined;
  readonly context?: string | undefined;
}

const SERVICE_ACCOUNT_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token";

function loadFile(path: string): KubeConfig {
  const config = new KubeConfig();
  try {
    config.loadFromFile(path);
    // The library overlooks kubectl's `tokenFile`, which is how a rotating token is given outside a pod.
    const raw = yaml.load(readFileSync(path, "utf8")) as { users?: { name: string; user?: { tokenFile?: string } }[] };
    config.users = config.users.map((user) => {
      const file = raw.users?.find(({ name }) => name === user.name)?.user?.tokenFile;
      return file
        ? {
            ...user,
            token: undefined,
            authProvider: { name: "tokenFile", config: { tokenFile: resolve(dirname(path), file) } },
          }
        : user;
    });
  } catch (error) {
    // Only the first line: a YAML error goes on to quote the file, credentials included.
    throw new Error(`cannot read the kubeconfig ${path}: ${messageOf(error).split("\n")[0]}`);
  }
  return config;
}

/** As kubectl merges files: the first to set a name or the current context wins. The library would refuse a repeat. */
function merge(configs: readonly KubeConfig[]): KubeConfig {
  const merged = new KubeConfig();
  merged.loadFromOptions({
    // The library wants this flag before it speaks plain HTTP, as to `kubectl proxy`.
    clusters: configs
      .flatMap(({ clusters }) => clusters)
      .map((cluster) => (cluster.server.startsWith("http:") ? { ...cluster, skipTLSVerify: true } : cluster)),
    users: configs.flatMap(({ users }) => users),
    contexts: configs.flatMap(({ contexts }) => contexts),
    currentContext: configs.find(({ currentContext }) => currentContext)?.currentContext ?? "",
  });
  return merged;
}

function find({ kubeconfig }: ConfigOptions): KubeConfig {
  if (kubeconfig !== undefined) return merge([loadFile(kubeconfig)]);
  const listed = process.env.KUBECONFIG?.split(delimiter).filter(Boolean) ?? [];
  const candidates = listed.length > 0 ? listed : [join(homedir(), ".kube", "config")];
  const files = candidates.filter((path) => existsSync(path));
  if (files.length > 0) return merge(files.map(loadFile));
  if (listed.length === 0 && process.env.KUBERNETES_SERVICE_HOST && existsSync(SERVICE_ACCOUNT_TOKEN)) {
    const config = new KubeConfig();
    config.loadFromCluster();
    return config;
  }
  throw new Error(
    `no cluster is configured: found no kubeconfig at ${candidates.join(" or ")}. Pass --kubeconfig or set KUBECONFIG`,
  );
}

/** Finds the configuration as kubectl does, but never falls back to a default address. */
export function loadConfig(options: ConfigOptions): KubeConfig {
  const config = find(options);
  if (options.context !== undefined) config.setCurrentContext(options.context);
  const name = config.getCurrentContext();
  if (!config.getContextObject(name)) {
    const known = config.contexts.map((context) => context.name).join(", ") || "none";
    throw new Error(
      `the kubeconfig has ${name ? `no context "${name}"` : "no current context"}; pass --context (it has: ${known})`,
    );
  }
  if (!config.getCurrentCluster()?.server) throw new Error(`the context "${name}" names no cluster with a server`);
  // Without a user, the library would leave out the cluster's certificate authority too.
  if (!config.getCurrentUser()) config.users.push({ name: config.getContextObject(name)?.user ?? "" });
  return config;
}
