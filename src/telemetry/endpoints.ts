import { once } from "node:events";
import { createServer, type Server } from "node:http";
import { messageOf } from "../model/text.ts";

export interface Reply {
  readonly status?: number;
  readonly type?: string;
  readonly body: string;
}

export type Routes = Readonly<Record<string, () => Reply | Promise<Reply>>>;

export interface Address {
  readonly host: string | undefined;
  readonly port: number;
}

/** Reads `:8080`, `127.0.0.1:8080` or `[::1]:8080`. `0` turns the endpoint off, as in controller-runtime. */
export function parseAddress(text: string): Address | undefined {
  if (text === "0") return undefined;
  const match = /^(?:\[(.+)\]|([^:]*)):(\d{1,5})$/.exec(text);
  if (!match || Number(match[3]) > 65535)
    throw new Error(`"${text}" is not an address, such as :8080, 127.0.0.1:8080, or 0 for none`);
  return { host: match[1] ?? (match[2] || undefined), port: Number(match[3]) };
}

export async function serve({ host, port }: Address, routes: Routes): Promise<Server> {
  const answer = async (path: string): Promise<Reply> => {
    try {
      return Object.hasOwn(routes, path) && routes[path] ? await routes[path]() : { status: 404, body: "not found\n" };
    } catch (error) {
      return { status: 500, body: `${messageOf(error)}\n` };
    }
  };
  const server = createServer(async (request, response) => {
    const { status = 200, type = "text/plain; charset=utf-8", body } = await answer(request.url?.split("?")[0] ?? "");
    response.writeHead(status, { "content-type": type }).end(body);
  });
  await once(server.listen({ host, port }), "listening");
  return server;
}
