// restock has its own client, for the reasons in docs/architecture.md. That of @kubernetes/client-node also opens a
// connection for each request, and its informer does not page.
import { request as httpRequest, type IncomingMessage, STATUS_CODES } from "node:http";
import { request as httpsRequest } from "node:https";
import { messageOf } from "../model/text.ts";
import { version } from "../model/version.ts";
import { backoffMs, pause } from "./backoff.ts";
import { type Access, type ConfigOptions, type Credentials, findAccess } from "./config/index.ts";
import { ApiError, hasStatus, type Status } from "./errors.ts";
import { parseJson } from "./json.ts";
import { pathOf, resourceName, type Target } from "./resources.ts";
import { ServerClock } from "./time.ts";

const METHODS = {
  get: "GET",
  list: "GET",
  watch: "GET",
  create: "POST",
  update: "PUT",
  patch: "PATCH",
  delete: "DELETE",
} as const;

export const STRATEGIC_MERGE = "application/strategic-merge-patch+json";
export const MERGE = "application/merge-patch+json";

export interface Call extends Target {
  readonly verb: keyof typeof METHODS;
  readonly body?: object;
  readonly contentType?: string;
  readonly accept?: string;
  /** More headers. The kubeconfig's own win, so that a context which impersonates a user is never left. */
  readonly headers?: Readonly<Record<string, string>>;
  /** Gets the response's warnings, such as those of admission policies, as one text. */
  readonly onWarning?: (text: string) => void;
  /** For the whole exchange; for a watch, for each silence. */
  readonly timeoutMs?: number;
  /** A 429 is an answer, as from a disruption budget, and is not tried again. */
  readonly takes429?: boolean;
  readonly signal?: AbortSignal | undefined;
  /** Called just before each attempt is sent. It stops a write by throwing. */
  readonly fence?: (() => void) | undefined;
}

export interface ClientOptions extends ConfigOptions {
  readonly onResponse?: (labels: { code: string; method: string; host: string }) => void;
}

const DEFAULT_TIMEOUT_MS = 10_000;
const MAX_ATTEMPTS = 4;

/** A pooled connection that the server had closed in the meantime. Every write here is safe to repeat. */
class StaleConnection extends Error {}

function statusOf(response: IncomingMessage, text: string): Status {
  let status: Status = { message: text };
  try {
    status = { ...JSON.parse(text) };
  } catch {
    // A proxy's own error page: its text is the message.
  }
  const retryAfterSeconds = Number(response.headers["retry-after"]) || status.details?.retryAfterSeconds;
  return { ...status, code: response.statusCode, details: { ...status.details, retryAfterSeconds } };
}

/** Talks to the API server over kept-alive connections. Every request has a deadline. */
export class KubeClient {
  readonly server: URL;
  /** The context's namespace, or the pod's own. */
  readonly namespace: string;
  readonly #access: Access;
  readonly #onResponse: ClientOptions["onResponse"];
  readonly #clock = new ServerClock();

  constructor(options: ClientOptions) {
    this.#access = findAccess(options);
    this.server = this.#access.server;
    this.namespace = this.#access.namespace;
    this.#onResponse = options.onResponse;
  }

  /** The time by the API server's clock, to within a second or so. Until the first response, it is the local time. */
  now(): number {
    return this.#clock.now();
  }

  async json<T>(call: Call): Promise<T> {
    return parseJson(await this.bytes(call));
  }

  async bytes(call: Call): Promise<Buffer> {
    let chunks: Buffer[] = [];
    await this.stream(call, () => {
      chunks = [];
      return (chunk) => chunks.push(chunk);
    });
    return Buffer.concat(chunks);
  }

  /** Gives a successful response's body, as it arrives, to the function that `open` returns. */
  async stream(call: Call, open: () => (chunk: Buffer) => void): Promise<void> {
    for (let attempt = 1; ; attempt++) {
      const credentials = await this.#access.credentials.get();
      try {
        return await this.#send(call, credentials, open);
      } catch (error) {
        if (attempt === MAX_ATTEMPTS) throw error;
        if (hasStatus(error, 429) && !call.takes429) await pause(backoffMs(attempt, 250, 2000, error), call.signal);
        else if (hasStatus(error, 401) && attempt === 1) this.#access.credentials.reject(credentials);
        else if (!(error instanceof StaleConnection)) throw error;
      }
    }
  }

  async #send(call: Call, { agent, headers }: Credentials, open: () => (chunk: Buffer) => void): Promise<void> {
    const { verb, signal, timeoutMs = DEFAULT_TIMEOUT_MS } = call;
    signal?.throwIfAborted();
    call.fence?.();
    const { protocol, host, port, pathname } = this.server;
    const method = METHODS[verb];
    const sentAt = performance.now();
    const request = (protocol === "http:" ? httpRequest : httpsRequest)({
      agent,
      method,
      protocol,
      hostname: this.#access.hostname,
      port,
      path: pathname.replace(/\/+$/, "") + pathOf(call),
      headers: {
        ...call.headers,
        ...headers,
        "User-Agent": `restock/${version}`,
        Accept: call.accept ?? "application/json",
        "Content-Type": call.contentType ?? "application/json",
      },
    });

    return new Promise((resolve, reject) => {
      let code: number | undefined;
      let settled = false;
      let ended = false;
      const settle = (error?: unknown) => {
        if (settled) return;
        settled = true;
        clearTimeout(deadline);
        signal?.removeEventListener("abort", abort);
        if (code === undefined) this.#onResponse?.({ code: "<error>", method, host });
        if (error === undefined) return resolve();
        if (!ended) request.destroy();
        reject(error);
      };
      const fail = (cause: unknown, Kind: typeof StaleConnection = Error) =>
        settle(
          new Kind(
            `cannot ${verb} ${resourceName(call)} at ${this.#access.route}: ${messageOf(cause) || (cause as NodeJS.ErrnoException).code}`,
            { cause },
          ),
        );
      const abort = () => settle(signal?.reason);
      const deadline = setTimeout(() => {
        this.#access.credentials.dropIdleConnections();
        fail(`no answer for ${timeoutMs / 1000} s`);
      }, timeoutMs);
      signal?.addEventListener("abort", abort);

      request.on("error", (error) => fail(error, request.reusedSocket && code === undefined ? StaleConnection : Error));
      // The agent would pass a proxy's 403 or 404 off as the API server's.
      request.on("proxyConnect", ({ statusCode = 200 }: { statusCode?: number }) => {
        if (statusCode !== 200) fail(`the proxy answered ${statusCode} ${STATUS_CODES[statusCode] ?? ""}`.trim());
      });
      request.on("response", (response) => {
        code = response.statusCode ?? 0;
        this.#onResponse?.({ code: String(code), method, host });
        if (response.headers.warning) call.onWarning?.(response.headers.warning);
        const refusal: Buffer[] = [];
        const accepted = code >= 200 && code < 300;
        // An error page may be a proxy's, with the proxy's time.
        if (accepted) this.#clock.observe(response.headers.date, performance.now() - sentAt);
        const consume = accepted ? open() : (chunk: Buffer) => refusal.push(chunk);
        response.on("error", (error) => fail(error));
        response.on("data", (chunk: Buffer) => {
          if (settled) return;
          if (verb === "watch") deadline.refresh();
          try {
            consume(chunk);
          } catch (error) {
            settle(error);
          }
        });
        response.on("end", () => {
          ended = true;
          settle(
            accepted
              ? undefined
              : new ApiError(verb, resourceName(call), statusOf(response, Buffer.concat(refusal).toString())),
          );
        });
      });
      // As bytes: with a string, Node would encode the headers a second time.
      const body = call.body && Buffer.from(JSON.stringify(call.body));
      // Node gives a DELETE's body no length by itself.
      if (body && verb === "delete") request.setHeader("Content-Length", body.length);
      request.end(body);
    });
  }
}
