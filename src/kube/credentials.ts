import type { Agent } from "node:http";
import type { RequestOptions } from "node:https";
import type { KubeConfig } from "@kubernetes/client-node/dist/config.js";

export interface Credentials {
  readonly agent: Agent;
  readonly headers: Readonly<Record<string, string>>;
}

const REFRESH_MS = 10_000;

/** Keeps one pool of connections, and the current token, however either is obtained or rotated. */
export class CredentialSource {
  readonly #load: () => KubeConfig;
  #config: KubeConfig | undefined;
  #current: Promise<Credentials> | undefined;
  #madeAt = 0;
  #pool: { agent: Agent; identity: string } | undefined;

  constructor(config: KubeConfig, reload: () => KubeConfig) {
    this.#config = config;
    this.#load = reload;
  }

  get(): Promise<Credentials> {
    if (!this.#current || performance.now() - this.#madeAt > REFRESH_MS) {
      this.#madeAt = performance.now();
      this.#current = this.#make();
      this.#current.catch(() => {
        this.#current = undefined;
      });
    }
    return this.#current;
  }

  /** After a 401: reads the configuration anew, which also drops whatever token the library has cached. */
  reject(): void {
    this.#config = undefined;
    this.#current = undefined;
  }

  /** When one pooled connection has gone silent, its idle neighbours usually have too. */
  dropIdleConnections(): void {
    for (const sockets of Object.values(this.#pool?.agent.freeSockets ?? {}))
      for (const socket of [...(sockets ?? [])]) socket.destroy();
  }

  async #make(): Promise<Credentials> {
    this.#config ??= this.#load();
    const options: RequestOptions = {};
    await this.#config.applyToHTTPSOptions(options);
    // The library makes a new agent each time, with any proxy set up. It is needed only when a certificate has changed.
    const identity = `${options.ca}${options.cert}`;
    if (this.#pool?.identity !== identity) {
      this.dropIdleConnections();
      // One server and one identity need one name. Node's own holds the certificates, and is made anew for each request.
      const agent = Object.assign(options.agent as Agent, { keepAlive: true, getName: () => "api-server" });
      this.#pool = { agent, identity };
    }
    const headers = Object.fromEntries(
      Object.entries(options.headers ?? {}).map(([name, value]) => [name, String(value).trim()]),
    );
    if (options.auth) headers.Authorization ??= `Basic ${Buffer.from(options.auth).toString("base64")}`;
    return { agent: this.#pool.agent, headers };
  }
}
