import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { NODES } from "../api.ts";
import { CONTROLLER_RULES } from "../control-plane.ts";

export async function compactEtcd({ api, etcdUrl }) {
  const revision = (await api.get(`${NODES}?limit=1`)).metadata.resourceVersion;
  const response = await fetch(`${etcdUrl}/v3/kv/compaction`, {
    method: "POST",
    body: JSON.stringify({ revision, physical: true }),
  });
  const text = await response.text();
  if (!response.ok && !text.includes("has been compacted")) throw new Error(`cannot compact etcd: ${text}`);
}

/** A service account's token in a file. Each is bound to a Secret, so rotating it really ends the old one. */
export async function rotatingToken(cluster) {
  const { api } = cluster;
  const namespace = "/api/v1/namespaces/default";
  const tokenFile = join(cluster.folder, "token");
  await api.create(`${namespace}/serviceaccounts`, { metadata: { name: "soak" } });
  await cluster.grant("soak", CONTROLLER_RULES, { kind: "ServiceAccount", name: "soak", namespace: "default" });
  const secrets = [];
  async function rotate() {
    const { metadata } = await api.create(`${namespace}/secrets`, { metadata: { generateName: "soak-" } });
    const spec = {
      expirationSeconds: 86_400,
      boundObjectRef: { apiVersion: "v1", kind: "Secret", name: metadata.name },
    };
    writeFileSync(
      `${tokenFile}.new`,
      (await api.create(`${namespace}/serviceaccounts/soak/token`, { spec })).status.token,
    );
    renameSync(`${tokenFile}.new`, tokenFile);
    for (const name of secrets.splice(0, 1, metadata.name)) await api.delete(`${namespace}/secrets/${name}`);
  }
  await rotate();
  return { tokenFile, rotate };
}
