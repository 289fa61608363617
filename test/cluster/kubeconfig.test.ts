import assert from "node:assert/strict";
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join, resolve } from "node:path";
import { describe, test } from "node:test";
import { isDeepStrictEqual } from "node:util";
import { stringify } from "yaml";
import { DONGLE, nodeObject } from "../../harness/objects.ts";
import { BUNDLE, operatorFor } from "../../harness/operator.ts";
import { run, scratchFolder } from "../../harness/processes.ts";
import { startProxies, startWitness } from "../../harness/routes.ts";
import { kubernetes } from "../../harness/tools.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { NODES } from "../../src/kube/resources.ts";
import { testCluster } from "../support/cluster.ts";
import { ca, configOf, exec, KUBECONFIGS, plugin, RENEWED, serving, TRUSTED } from "../support/kubeconfigs.ts";

for (const name of Object.keys(process.env)) if (/_proxy$/i.test(name)) delete process.env[name];

const path = [dirname(kubernetes("kubectl")), process.env.PATH].join(delimiter);
const PROGRAMS = {
  kubectl: [kubernetes("kubectl"), "version"],
  restock: [process.execPath, "--import", resolve("harness/no-dns.js"), BUNDLE, "preflight"],
};

function answer({ url }, { authorization }, body) {
  if (authorization === "Bearer revoked-1") return [401, {}];
  if (body) return [200, JSON.parse(body)];
  if (url.includes("/version")) return [200, { major: "1", minor: "34", gitVersion: "v1.34.0" }];
  return [200, { metadata: { resourceVersion: "1" }, items: url.includes("/nodes") ? [nodeObject("a")] : [] }];
}

/** A folder, a server with and without TLS, proxies to them, and an OIDC issuer. */
async function siteFor(t) {
  const folder = scratchFolder();
  const proxies = await startProxies(t, { tls: serving, target: () => site.target });
  const secure = await startWitness(t, { tls: { ...serving, ca: ca.cert }, answer, routeOf: proxies.routeOf });
  const plain = await startWitness(t, { answer, routeOf: proxies.routeOf });
  const tokens = { access_token: "unused", id_token: RENEWED, refresh_token: "next" };
  const { port } = await startWitness(t, {
    tls: serving,
    answer: () => [200, { token_endpoint: `${site.issuer}/token`, ...tokens }],
    routeOf: proxies.routeOf,
  });
  const site = {
    folder,
    path,
    proxies,
    secure,
    port: secure.port,
    plainPort: plain.port,
    target: secure.port,
    issuer: `https://127.0.0.1:${port}`,
    config: (user, cluster = {}) =>
      configOf({ server: `https://127.0.0.1:${secure.port}`, ...TRUSTED, ...cluster }, user),
    save(file, content) {
      mkdirSync(dirname(join(folder, file)), { recursive: true });
      writeFileSync(join(folder, file), content, { mode: 0o700 });
      return join(folder, file);
    },
    /** The different things that were sent since the last call. */
    takeSent: () =>
      [...secure.seen.splice(0), ...plain.seen.splice(0)].filter(
        (each, index, all) => all.findIndex((other) => isDeepStrictEqual(each, other)) === index,
      ),
    /** What the exec plugin was given at each run since the last call. */
    takeRuns() {
      const file = join(folder, "runs");
      const lines = existsSync(file) ? readFileSync(file, "utf8").split("\n").filter(Boolean) : [];
      rmSync(file, { force: true });
      return lines.map((line) => JSON.parse(line));
    },
  };
  return site;
}

/** Runs kubectl or restock on a row's files, with nothing of this process's environment but the PATH. */
function runRow(site, program, { cluster, user = { token: "secret" }, text = (yaml) => yaml, files = {}, ...row }) {
  const config = site.config(user, cluster);
  site.save("kube/config", text(stringify(config), config));
  for (const [file, content] of Object.entries(files)) site.save(file, content);
  const env = { PATH: path, HOME: site.folder, KUBECONFIG: "kube/config", ...row.env };
  const words = [...PROGRAMS[program], ...(row.args ?? [])];
  const line = words.map((word) => `'${word.replaceAll("'", "'\\''")}'`).join(" ");
  const [command, ...args] = row.types ? ["script", "--quiet", "--return", "--command", line, "/dev/null"] : words;
  return run(command, args, { cwd: site.folder, env, input: row.types });
}

describe("kubectl and restock send the same credentials by the same route", { concurrency: 3 }, () => {
  for (const [name, rowFor] of Object.entries(KUBECONFIGS)) {
    test(name, async (t) => {
      const site = await siteFor(t);
      const row = rowFor(site);
      const { sends = [], runs = [] } = row;
      if (row.tls) site.secure.server.setSecureContext({ ...row.tls, ca: ca.cert });
      if (row.proxyTls) site.proxies.secure.setSecureContext(row.proxyTls);
      if (row.cluster?.server?.endsWith(`:${site.plainPort}`)) site.target = site.plainPort;
      site.proxies.refuseWith = row.refuseWith;

      for (const program of Object.keys(PROGRAMS)) {
        const { code, stderr } = await runRow(site, program, row);
        const failure = program === "kubectl" ? 1 : 2;
        assert.deepEqual(
          { program, code, sends: site.takeSent(), runs: site.takeRuns(), stderr },
          { program, code: sends.length > 0 ? 0 : failure, sends, runs, stderr },
        );
        if (row.says) assert.match(stderr, row.says);
        if (row.saves) assert.match(readFileSync(join(site.folder, "kube/config"), "utf8"), row.saves);
        if (program === "kubectl") continue;
        if (row.error) assert.match(stderr, row.error);
        assert.doesNotMatch(stderr, /hunter2|secret|^\s+at |Warning/m);
      }
    });
  }

  test("a plugin runs again after a 401, once for all the requests that were refused", async (t) => {
    const site = await siteFor(t);
    const row = { user: exec(), files: { "kube/bin/auth": plugin({ token: "revoked-$n" }) } };
    await runRow(site, "kubectl", row);
    assert.deepEqual([site.takeSent()[0], site.takeRuns().length], [{ authorization: "Bearer revoked-1" }, 2]);
    // kubectl keeps the new token for its next request; restock also repeats the refused one.
    assert.equal((await runRow(site, "restock", row)).code, 0);
    assert.deepEqual(site.takeSent(), [{ authorization: "Bearer revoked-1" }, { authorization: "Bearer revoked-2" }]);
    assert.equal(site.takeRuns().length, 2);
  });
});

describe("a client that lasts", () => {
  const list = (client) => client.json({ verb: "list", resource: NODES });
  const withPlugin = (site, status) => {
    site.save("bin/auth", plugin(status));
    const user = exec({ interactiveMode: "Never", env: [{ name: "HOME", value: site.folder }] });
    return new KubeClient({ kubeconfig: site.save("config", stringify(site.config(user))) });
  };
  const tokensSent = (site) => site.takeSent().map(({ authorization }) => authorization.slice("Bearer ".length));
  /** Gives a function that moves both clocks on. */
  function clocksFor(t) {
    let passedMs = 0;
    for (const clock of [Date, performance]) {
      const now = clock.now.bind(clock);
      t.mock.method(clock, "now", () => now() + passedMs);
    }
    return (seconds) => (passedMs += seconds * 1000);
  }

  for (const [name, lifeSeconds, tokens] of [
    ["keeps a plugin's token that has no expiry", undefined, ["run-1"]],
    ["keeps a plugin's token until it expires", 5000, ["run-1", "run-2"]],
  ]) {
    test(name, async (t) => {
      const site = await siteFor(t);
      const expirationTimestamp = lifeSeconds && new Date(Date.now() + lifeSeconds * 1000).toISOString();
      const client = withPlugin(site, { token: "run-$n", expirationTimestamp });
      const pass = clocksFor(t);
      for (const seconds of [0, 3000, 3000]) {
        pass(seconds);
        await Promise.all([list(client), list(client)]);
      }
      assert.deepEqual(tokensSent(site), tokens);
    });
  }

  test("notices a rotated token and certificate before either is refused", async (t) => {
    const site = await siteFor(t);
    const rotate = (token, { cert, key }) => Object.entries({ token, cert, key }).map((file) => site.save(...file));
    rotate("old", serving);
    const user = { tokenFile: "token", "client-certificate": "cert", "client-key": "key" };
    const client = new KubeClient({ kubeconfig: site.save("config", stringify(site.config(user))) });
    await list(client);
    rotate("new", ca);
    clocksFor(t)(11);
    await list(client);
    assert.deepEqual(site.takeSent(), [
      { authorization: "Bearer old", certificate: "server" },
      { authorization: "Bearer new", certificate: "ca" },
    ]);
  });

  test("reads its kubeconfig again after a 401, but takes no token that is for another server", async (t) => {
    const site = await siteFor(t);
    const save = (token, cluster) => site.save("config", stringify(site.config({ token }, cluster)));
    const client = new KubeClient({ kubeconfig: save("revoked-1") });
    save("foreign", { server: site.issuer });
    await assert.rejects(list(client), /401/);
    save("renewed");
    await list(client);
    assert.deepEqual(tokensSent(site), ["revoked-1", "renewed"]);
  });

  for (const [scheme, isPlain] of [["http"], ["https"], ["socks5"], ["http", true]]) {
    test(`writes, and keeps its connection, through ${scheme}${isPlain ? " to plain HTTP" : ""}`, async (t) => {
      const site = await siteFor(t);
      const cluster = { "proxy-url": `${scheme}://${site.proxies[scheme]}` };
      if (isPlain) [cluster.server, site.target] = [`http://127.0.0.1:${site.plainPort}`, site.plainPort];
      const client = new KubeClient({
        kubeconfig: site.save("config", stringify(site.config({ as: "José" }, cluster))),
      });
      for (const body of [{ note: "é" }, { note: "李" }])
        assert.deepEqual(await client.json({ verb: "patch", resource: NODES, name: "a", body }), body);
      assert.deepEqual(
        site.takeSent().map(({ impersonate }) => impersonate),
        [{ user: ["José"] }],
      );
      assert.equal(site.proxies.connections(), 1);
    });
  }
});

test("a kubeconfig from a pipe is read once, and still serves after a 401", async (t) => {
  const site = await siteFor(t);
  site.save("config", stringify(site.config(exec({ command: site.save("auth", plugin({ token: "revoked-$n" })) }))));
  const { code, stderr } = await run("bash", ["-c", '"$@" --kubeconfig <(cat config)', "-", ...PROGRAMS.restock], {
    cwd: site.folder,
    env: { PATH: path, HOME: site.folder },
  });
  assert.deepEqual([code, site.takeRuns().length], [0, 2], stderr);
});

test("the controller repairs a node through a proxy, with a plugin's token and a group's rights", async (t) => {
  const { cluster, fleet } = await testCluster();
  const site = await siteFor(t);
  site.target = cluster.port;
  const command = site.save("auth", plugin({ token: cluster.tokens.admin }));
  const kubeconfig = cluster.kubeconfigFor("admin", {
    cluster: { "proxy-url": `socks5://${site.proxies.socks5}` },
    credentials: {
      ...exec({ command, env: [{ name: "HOME", value: site.folder }] }),
      as: "limited",
      "as-groups": ["system:masters"],
    },
  });
  await operatorFor(t, cluster, { kubeconfig });
  await fleet.addNode("far");
  await fleet.addPolicy("far", { advertise: [{ name: DONGLE, quantity: 4 }] });
  await fleet.valueBecomes("far", DONGLE, "4/4");
  assert.ok(site.proxies.connections() > 0);
  assert.equal(site.takeRuns().length, 1);
});
