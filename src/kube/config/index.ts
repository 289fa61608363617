// The kubeconfig, read as kubectl reads it. Code outside this folder imports only this file.
import { type ConfigOptions, loadConfig } from "./config.ts";
import { CredentialSource, type Credentials } from "./credentials.ts";
import { hostOf } from "./proxy.ts";

export type { ConfigOptions, Credentials };

export interface Access {
  readonly server: URL;
  /** The server's name or address, as a socket takes it. */
  readonly hostname: string;
  /** The server and any proxy, as errors name them. */
  readonly route: string;
  /** The context's namespace, or the pod's own. */
  readonly namespace: string;
  readonly credentials: CredentialSource;
}

/** Which server to talk to, by which route and as whom. */
export function findAccess(options: ConfigOptions): Access {
  const config = loadConfig(options);
  const { server, proxy, namespace } = config;
  const route = proxy ? `${server.origin} through the proxy ${proxy.protocol}//${proxy.host}` : server.origin;
  return { server, hostname: hostOf(server), route, namespace, credentials: new CredentialSource(config) };
}
