// Servers and proxies on loopback that note what a client shows them. A proxy reaches only the port that it was started
// for, whatever it is asked.
import { once } from "node:events";
import * as http from "node:http";
import * as https from "node:https";
import * as net from "node:net";
import { pipeline } from "node:stream";
import { generate } from "selfsigned";

/** A certificate and its key, for names and addresses or, with `isAuthority`, for signing others. */
export async function certificate(commonName, { ca = undefined, names = [], isAuthority = false } = {}) {
  const altNames = names.map((name) => (net.isIP(name) ? { type: 7, ip: name } : { type: 2, value: name }));
  const { cert, private: key } = await generate([{ name: "commonName", value: commonName }], {
    keyType: "ec",
    algorithm: "sha256",
    notBeforeDate: new Date(Date.now() - 3_600_000),
    ca,
    extensions: [
      { name: "basicConstraints", cA: isAuthority, critical: true },
      ...(names.length > 0 ? [{ name: "subjectAltName", altNames }] : []),
    ],
  });
  return { cert, key };
}

/** Listens until the test ends, and gives the port. */
async function listen(t, server) {
  server.on("connection", (socket) => {
    socket.on("error", () => {});
    t.after(() => socket.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return server.address().port;
}

const decodeBasic = (header) => header?.replace(/(?<=^Basic ).*/, (text) => Buffer.from(text, "base64").toString());

/** Notes each request's credentials in `seen`, and answers with the `[status, body]` that `answer` gives for them. */
export async function startWitness(t, { tls = undefined, answer, routeOf }) {
  const seen = [];
  const handle = async (request, response) => {
    const { headersDistinct, socket } = request;
    const impersonate = Object.entries(headersDistinct)
      .filter(([name]) => name.startsWith("impersonate-"))
      .map(([name, values]) => [name.slice(12), values.map((value) => Buffer.from(value, "latin1").toString())]);
    const shown = {
      via: routeOf(socket.remotePort),
      sni: socket.servername,
      prefix: /^(.*?)\/(apis?|version)\b/.exec(request.url)?.[1],
      authorization: decodeBasic(request.headers.authorization),
      certificate: socket.authorized && socket.getPeerCertificate().subject.CN,
      impersonate: impersonate.length > 0 && Object.fromEntries(impersonate),
    };
    seen.push(Object.fromEntries(Object.entries(shown).filter(([, value]) => value)));
    const [status, body] = answer(request, seen.at(-1), Buffer.concat(await request.toArray()).toString());
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  };
  const server = tls
    ? https.createServer({ ...tls, requestCert: true, rejectUnauthorized: false }, handle)
    : http.createServer(handle);
  return { port: await listen(t, server), seen, server };
}

async function take(socket, count) {
  for (;;) {
    const bytes = socket.read(count);
    if (bytes) return bytes;
    await once(socket, "readable");
  }
}

/** The server's side of RFC 1928 and RFC 1929. */
async function greetSocks(socket) {
  const counted = async () => take(socket, (await take(socket, 1))[0]);
  await take(socket, 1);
  const hasLogin = (await counted()).includes(2);
  socket.write(Buffer.from([5, hasLogin ? 2 : 0]));
  let login = "";
  if (hasLogin) {
    await take(socket, 1);
    login = `${await counted()}:${await counted()}`;
    socket.write(Buffer.from([1, 0]));
  }
  const isName = (await take(socket, 4))[3] === 3;
  const host = isName ? String(await counted()) : (await take(socket, 4)).join(".");
  await take(socket, 2);
  socket.write(Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
  return { host, login };
}

/** An `http`, `https` and `socks5` proxy to `target()`. The first two answer CONNECT with any `refuseWith`. */
export async function startProxies(t, { tls, target }) {
  const routes = new Map();
  const dial = (kind, host, login) => {
    const socket = net.connect(target(), "127.0.0.1");
    const route = [kind, "to", host, ...(login ? ["as", login] : [])].join(" ");
    return socket.on("connect", () => routes.set(socket.localPort, route));
  };
  const join = (client, upstream) => pipeline(client, upstream, client, () => {});
  const loginOf = ({ headers }) => decodeBasic(headers["proxy-authorization"])?.slice("Basic ".length);
  const serve = (scheme, server) =>
    server
      .on("connect", (request, client) => {
        if (proxies.refuseWith) return client.end(`HTTP/1.1 ${proxies.refuseWith} No\r\n\r\n`);
        client.write("HTTP/1.1 200 OK\r\n\r\n");
        join(client, dial(`${scheme} tunnel`, request.url.replace(/:\d+$/, ""), loginOf(request)));
      })
      .on("request", (request, response) => {
        const { hostname, pathname, search } = new URL(request.url);
        const createConnection = () => dial(`${scheme} relay`, hostname, loginOf(request));
        const options = { createConnection, method: request.method, path: pathname + search, headers: request.headers };
        const upstream = http.request(options, (reply) => reply.pipe(response.writeHead(reply.statusCode)));
        request.pipe(upstream.on("error", () => response.destroy()));
      });
  const socks = net.createServer((client) =>
    greetSocks(client).then(
      ({ host, login }) => join(client, dial("socks5", host, login)),
      () => client.destroy(),
    ),
  );
  const secure = https.createServer(tls);
  const plain = http.createServer();
  let connections = 0;
  for (const server of [plain, secure, socks]) server.on("connection", () => connections++);
  const proxies = {
    secure,
    refuseWith: undefined,
    http: `127.0.0.1:${await listen(t, serve("http", plain))}`,
    https: `127.0.0.1:${await listen(t, serve("https", secure))}`,
    socks5: `127.0.0.1:${await listen(t, socks)}`,
    /** How the connection from this port came; undefined if not through a proxy. */
    routeOf: (port) => routes.get(port),
    connections: () => connections,
  };
  return proxies;
}
