// Stands between a client and the real API server, and breaks the exchanges that a test chooses.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { Agent, request as forward } from "node:https";

/**
 * `proxy.decide({method, path, isWatch})` may give, at once or as a promise:
 * a status code, "reset", "silence", "half-line", "lost-reply", or nothing to let the request through.
 * With `token` it signs each request, for a client that sends no credentials over plain HTTP.
 */
export async function startProxy(cluster, { token = undefined } = {}) {
  const agent = new Agent({ ca: readFileSync(cluster.caFile), keepAlive: true });
  const watches = new Set();

  const server = createServer(async (request, response) => {
    const { method, url: path } = request;
    const headers = { ...request.headers, ...(token && { authorization: `Bearer ${token}` }) };
    const body = Buffer.concat(await request.toArray().catch(() => []));
    const exchange = {
      method,
      path,
      isWatch: path.includes("watch=true"),
      body: body.toString(),
      at: performance.now(),
    };
    if (proxy.seen.length < 10_000) proxy.seen.push(exchange);
    const fault = await proxy.decide(exchange);
    if (fault === "silence" || response.destroyed) return;
    if (fault === "reset") return request.socket.resetAndDestroy();
    if (typeof fault === "number") {
      response.writeHead(fault, { "content-type": "application/json", ...(fault === 429 && { "retry-after": "1" }) });
      return response.end(JSON.stringify({ kind: "Status", code: fault, message: "injected" }));
    }
    const upstream = forward({ agent, host: "127.0.0.1", port: cluster.port, method, path, headers }, (reply) => {
      reply.on("error", () => response.destroy());
      if (fault === "lost-reply") return reply.resume().on("end", () => response.destroy());
      response.writeHead(reply.statusCode, { "content-type": reply.headers["content-type"] ?? "" }).flushHeaders();
      if (fault === "half-line")
        return reply.once("data", (chunk) => response.end(chunk.subarray(0, chunk.length >> 1)));
      reply.pipe(response);
      if (!exchange.isWatch) return;
      const watch = { path, silence: () => reply.unpipe(response).resume(), cut: () => response.destroy() };
      watches.add(watch);
      response.on("close", () => watches.delete(watch));
    });
    upstream.on("error", () => response.destroy()).end(body);
    response.on("close", () => (exchange.isWatch || fault) && upstream.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const address = { server: `http://127.0.0.1:${server.address().port}` };

  const proxy = {
    decide: () => undefined,
    seen: [],
    address,
    kubeconfig: cluster.kubeconfigFor("restock", { cluster: address }),
    /** The open watches whose path holds this text. Each can be silenced or cut. */
    watches: (text = "") => [...watches].filter(({ path }) => path.includes(text)),
    close() {
      server.close().closeAllConnections();
      agent.destroy();
    },
  };
  return proxy;
}

export async function proxyFor(t, cluster, options = {}) {
  const proxy = await startProxy(cluster, options);
  t.after(() => proxy.close());
  return proxy;
}
