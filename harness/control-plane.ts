// A private etcd and kube-apiserver on loopback. It needs no root and reads no kubeconfig but its own.

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { cpSync, existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "yaml";
import { CRDS, connect, ignore, POLICIES } from "./api.ts";
import { lane } from "./lanes.ts";
import { freePort, hasExited, must, run, scratchFolder, start, stop } from "./processes.ts";
import { kubernetes } from "./tools.ts";
import { eventually, succeeds } from "./wait.ts";

const rule = (group, resources, verbs) => ({ apiGroups: [group], resources, verbs });

/** All that the controller may do. Every test runs it under this role, and the chart's must equal it. */
export const CONTROLLER_RULES = [
  rule("", ["nodes"], ["get", "list", "watch", "patch"]),
  rule("", ["nodes/status"], ["patch"]),
  rule("", ["pods"], ["list", "watch"]),
  rule("apps", ["daemonsets"], ["list", "watch"]),
  rule("restock.dev", ["noderesourcepolicies"], ["list", "watch"]),
  rule("restock.dev", ["noderesourcepolicies/status"], ["patch"]),
  rule("resource.k8s.io", ["resourceslices", "deviceclasses", "devicetaintrules"], ["list", "watch"]),
  rule("events.k8s.io", ["events"], ["create"]),
];
/** What the chart's `recovery.enabled` adds. */
export const RECOVERY_RULES = [rule("", ["pods"], ["delete"]), rule("", ["pods/eviction"], ["create"])];
export const LEASE_RULES = [
  rule("coordination.k8s.io", ["leases"], ["create"]),
  { ...rule("coordination.k8s.io", ["leases"], ["get", "update"]), resourceNames: ["restock"] },
];

const AUDIT_POLICY = {
  apiVersion: "audit.k8s.io/v1",
  kind: "Policy",
  omitStages: ["RequestReceived"],
  rules: [
    { level: "Request", users: ["restock", "limited"] },
    { level: "Request", userGroups: ["system:serviceaccounts"] },
  ],
};

export const readCrd = () => parse(readFileSync("crds/noderesourcepolicies.yaml", "utf8"));

export async function startControlPlane({
  crd = true,
  audit = true,
  durable = false,
  flags = [],
  folder = scratchFolder(),
} = {}) {
  const file = (name, content = undefined) => {
    if (content !== undefined) writeFileSync(join(folder, name), content, { mode: 0o600 });
    return join(folder, name);
  };
  const [etcdProgram, serverProgram] = [kubernetes("etcd"), kubernetes("kube-apiserver")];
  const [port, etcdPort, peerPort] = [await freePort(), await freePort(), await freePort()];
  const users = { admin: "system:masters", "system:node:node-1": "system:nodes", restock: "", limited: "" };
  const tokens = Object.fromEntries(Object.keys(users).map((user) => [user, randomUUID()]));
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const signingKey = file("service-account.key", privateKey.export({ type: "pkcs1", format: "pem" }));
  const caFile = join(folder, "certs/apiserver.crt");
  const etcdUrl = `http://127.0.0.1:${etcdPort}`;
  const peerUrl = `http://127.0.0.1:${peerPort}`;
  const asFlags = (settings) => Object.entries(settings).map(([name, value]) => `--${name}=${value}`);

  const startEtcd = () =>
    start(
      etcdProgram,
      asFlags({
        "data-dir": file("etcd"),
        "listen-client-urls": etcdUrl,
        "advertise-client-urls": etcdUrl,
        "listen-peer-urls": peerUrl,
        "initial-advertise-peer-urls": peerUrl,
        "initial-cluster": `default=${peerUrl}`,
        "quota-backend-bytes": 8 * 2 ** 30,
        "unsafe-no-fsync": !durable,
      }),
      { log: file("etcd.log") },
    );
  let etcd = startEtcd();
  const serverFlags = asFlags({
    "etcd-servers": etcdUrl,
    "bind-address": "127.0.0.1",
    "secure-port": port,
    "advertise-address": "192.0.2.1",
    "endpoint-reconciler-type": "none",
    "service-cluster-ip-range": "198.51.100.0/24",
    "cert-dir": file("certs"),
    "token-auth-file": file(
      "tokens.csv",
      Object.entries(users)
        .map(([user, group]) => `${tokens[user]},${user},${user},${group}`)
        .join("\n"),
    ),
    "authorization-mode": "Node,RBAC",
    "enable-admission-plugins": "NodeRestriction",
    "service-account-issuer": "https://kubernetes.default.svc",
    "service-account-key-file": signingKey,
    "service-account-signing-key-file": signingKey,
    ...(audit && {
      "audit-policy-file": file("audit.json", JSON.stringify(AUDIT_POLICY)),
      "audit-log-path": file("audit.log"),
    }),
  });

  const launch = async () => {
    const args = [...serverFlags, ...lane.flags, ...lane.apiFlags, ...flags];
    const process = start(serverProgram, args, { log: file("apiserver.log") });
    const client = await succeeds(
      async () => {
        if (hasExited(process) || hasExited(etcd)) return undefined;
        const candidate = connect({ port, ca: readFileSync(caFile), token: tokens.admin });
        await candidate.get("/readyz");
        return candidate;
      },
      { timeoutMs: 120_000, everyMs: 100 },
    );
    if (client) return { process, client };
    const [name, log] = hasExited(etcd) ? ["etcd", "etcd.log"] : ["kube-apiserver", "apiserver.log"];
    throw new Error(`${name} did not start:\n${readFileSync(file(log), "utf8").slice(-2000)}`);
  };
  let server = await launch();
  const api = server.client;

  /** Writes a kubeconfig. `cluster` and `credentials` replace parts of it. */
  const kubeconfigFor = (user, { cluster = {}, credentials = { token: tokens[user] } } = {}) =>
    file(
      `kubeconfig-${randomUUID().slice(0, 8)}`,
      JSON.stringify({
        apiVersion: "v1",
        kind: "Config",
        "current-context": "test",
        contexts: [{ name: "test", context: { cluster: "test", user: "test" } }],
        clusters: [
          {
            name: "test",
            cluster: { server: `https://127.0.0.1:${port}`, "certificate-authority": caFile, ...cluster },
          },
        ],
        users: [{ name: "test", user: credentials }],
      }),
    );
  const kubeconfig = kubeconfigFor("admin");
  const kubectlArgs = (args) => ["--kubeconfig", kubeconfig, "--cache-dir", file("kubectl-cache"), ...args];

  const cluster = {
    api,
    folder,
    port,
    etcdUrl,
    caFile,
    signingKey,
    tokens,
    kubeconfig,
    kubeconfigFor,
    /** Of the API server and etcd. */
    pids: () => [server.process.pid, etcd.pid],
    kubectl: (args, options = {}) => run(kubernetes("kubectl"), kubectlArgs(args), options),
    mustKubectl: (args, options = {}) => must(kubernetes("kubectl"), kubectlArgs(args), options),

    /** Makes `rules` all that the user may do. */
    async grant(user, rules, subject = { kind: "User", name: user }) {
      const apply = (plural, kind, body) =>
        api.patch(
          `/apis/rbac.authorization.k8s.io/v1/${plural}/test-${user}?fieldManager=test`,
          { apiVersion: "rbac.authorization.k8s.io/v1", kind, metadata: { name: `test-${user}` }, ...body },
          { type: "application/apply-patch+yaml" },
        );
      await apply("clusterroles", "ClusterRole", { rules });
      await apply("clusterrolebindings", "ClusterRoleBinding", {
        roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: `test-${user}` },
        subjects: [subject],
      });
    },

    async installCrd(definition = readCrd()) {
      await api.create(CRDS, definition);
      await eventually(() => api.get(POLICIES));
    },

    /** The requests of the restricted users and of service accounts, from the API server's audit log. */
    requests() {
      const lines = existsSync(file("audit.log"))
        ? readFileSync(file("audit.log"), "utf8").split("\n").slice(0, -1)
        : [];
      return lines
        .map((line) => JSON.parse(line))
        .map(({ user, verb, objectRef, requestURI, requestObject, responseStatus }) => ({
          user: user.username,
          verb,
          ...objectRef,
          uri: requestURI,
          body: requestObject,
          code: responseStatus?.code,
        }));
    },

    /** The writes that those users attempted on one object. */
    writesTo: (name, resource = "nodes") =>
      cluster
        .requests()
        .filter(
          (request) =>
            request.resource === resource && request.name === name && !["get", "list", "watch"].includes(request.verb),
        ),

    /** Kills the API server, calls `meanwhile`, and starts it again. */
    async restartServer(meanwhile = async () => {}) {
      await stop(server.process);
      await meanwhile();
      server = await launch();
      server.client.close();
    },

    /** Gives a function that puts etcd back as it is now, with its revision, as a restore from a snapshot does. */
    async snapshot() {
      const copyEtcd = (from, to) =>
        cluster.restartServer(async () => {
          await stop(etcd, "SIGTERM");
          rmSync(file(to), { recursive: true, force: true });
          cpSync(file(from), file(to), { recursive: true });
          etcd = startEtcd();
        });
      await copyEtcd("etcd", "snapshot");
      return () => copyEtcd("snapshot", "etcd");
    },

    async stop() {
      api.close();
      await Promise.all([stop(server.process), stop(etcd)]);
    },
  };

  await cluster.grant("restock", [...CONTROLLER_RULES, ...LEASE_RULES]);
  // The namespace appears a moment after the server is ready, and no controller manager is there to make its account.
  await succeeds(() =>
    api.create("/api/v1/namespaces/default/serviceaccounts", { metadata: { name: "default" } }).catch(ignore(409)),
  );
  if (crd) await cluster.installCrd();
  return cluster;
}
