import type { Agent } from "node:http";
import { unescape as percentDecode } from "node:querystring";
import { createAgent } from "./agent.ts";
import { type Config, reloadConfig } from "./config.ts";
import { type Issued, runAuthProvider, runExecPlugin } from "./exec-plugin.ts";
import { pem, readField, type User } from "./kubeconfig.ts";

export interface Credentials {
  readonly agent: Agent;
  readonly headers: Readonly<Record<string, string | string[]>>;
}

/** How soon a token or a certificate that was rotated on disk is noticed. */
const REFRESH_MS = 10_000;

const basic = (username = "", password = "") => `Basic ${Buffer.from(`${username}:${password}`).toString("base64")}`;

function bearer(token: string): string {
  if (/[^\t\x20-\x7e]/.test(token.trim()))
    throw new Error("the token holds a line break, or a character that is not ASCII");
  return `Bearer ${token.trim()}`;
}

function tokenOf({ token, tokenFile }: User): string | undefined {
  if (!tokenFile) return token;
  try {
    const text = readField("tokenFile", tokenFile).toString().trim();
    if (!text) throw new Error(`the tokenFile ${tokenFile} is empty`);
    return text;
  } catch (error) {
    if (!token) throw error;
    return token;
  }
}

function authorizationOf({ server, user }: Config): string | undefined {
  if (server.username) return basic(percentDecode(server.username), percentDecode(server.password));
  const token = tokenOf(user);
  if (token) return bearer(token);
  return user.username ? basic(user.username, user.password) : undefined;
}

function impersonationOf(user: User): Record<string, string[]> {
  // An extra's key is percent-encoded, and the server decodes it.
  const extra = Object.entries(user["as-user-extra"] ?? {}).map(
    ([key, values]) =>
      [
        `Extra-${key.replace(/[^\w!#$&'*+.^`|~-]/gu, (char) => Buffer.from(char).toString("hex").toUpperCase().replace(/../g, "%$&"))}`,
        values,
      ] as const,
  );
  const fields = [["User", user.as], ["Uid", user["as-uid"]], ["Group", user["as-groups"]], ...extra] as const;
  // Node writes a header in Latin-1, and the server reads UTF-8.
  const asBytes = (text: string) => Buffer.from(text).toString("latin1");
  return Object.fromEntries(
    fields.flatMap(([name, values]) => (values?.length ? [[`Impersonate-${name}`, [values].flat().map(asBytes)]] : [])),
  );
}

/** Keeps one pool of connections, and the current token, however either is obtained or rotated. */
export class CredentialSource {
  #config: Config;
  #making: Promise<Credentials> | undefined;
  #current: Credentials | undefined;
  #madeAt = 0;
  #wasRejected = false;
  #issued: Issued | undefined;
  #pool: { agent: Agent; identity: string } | undefined;

  constructor(config: Config) {
    this.#config = config;
  }

  /** All who ask while a plugin runs share its answer. */
  async get(): Promise<Credentials> {
    if (this.#issued && Date.now() > this.#issued.expiresAt) this.#forget();
    if (this.#current && performance.now() - this.#madeAt < REFRESH_MS) return this.#current;
    this.#making ??= this.#make().finally(() => {
      this.#making = undefined;
    });
    return this.#making;
  }

  /** After a 401: reads the kubeconfig and runs its plugin anew, once for all the requests that were refused. */
  reject(credentials: Credentials): void {
    if (credentials !== this.#current) return;
    this.#wasRejected = true;
    this.#forget();
  }

  /** When one pooled connection has gone silent, its idle neighbours usually have too. */
  dropIdleConnections(): void {
    for (const sockets of Object.values(this.#pool?.agent.freeSockets ?? {}))
      for (const socket of [...(sockets ?? [])]) socket.destroy();
  }

  #forget(): void {
    this.#current = undefined;
    this.#issued = undefined;
  }

  async #make(): Promise<Credentials> {
    this.#current = undefined;
    if (this.#wasRejected) this.#config = reloadConfig(this.#config);
    this.#wasRejected = false;
    const { server, proxy, cluster, user } = this.#config;
    const ownCert = pem(user, "client-certificate");
    let authorization = authorizationOf(this.#config);
    // As for kubectl, what the kubeconfig itself holds comes before a plugin.
    if (!authorization && user["auth-provider"])
      this.#issued ??= await runAuthProvider(user["auth-provider"].name, this.#config);
    else if (!authorization && !ownCert && user.exec) this.#issued ??= await runExecPlugin(user.exec, cluster);
    if (this.#issued?.token) authorization ??= bearer(this.#issued.token);

    const usesTls = server.protocol === "https:" || proxy?.protocol === "https:";
    const certificates = {
      ca: usesTls ? pem(cluster, "certificate-authority") : undefined,
      cert: ownCert ?? this.#issued?.cert,
      key: ownCert ? pem(user, "client-key") : this.#issued?.key,
    };
    const identity = JSON.stringify([cluster, certificates.ca, certificates.cert]);
    if (this.#pool?.identity !== identity) {
      const agent = await createAgent(this.#config, certificates);
      this.dropIdleConnections();
      // What is still under way on the old pool ends in its own time, and its connection with it.
      if (this.#pool) this.#pool.agent.maxFreeSockets = 0;
      this.#pool = { agent, identity };
    }
    const headers = { ...impersonationOf(user), ...(authorization && { Authorization: authorization }) };
    this.#madeAt = performance.now();
    this.#current = { agent: this.#pool.agent, headers };
    return this.#current;
  }
}
