import assert from "node:assert/strict";
import { test } from "node:test";
import { ignore, LEASES } from "../../harness/api.ts";
import { DONGLE, values } from "../../harness/objects.ts";
import { operatorFor } from "../../harness/operator.ts";
import { proxyFor } from "../../harness/proxy.ts";
import { becomes, eventually } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster();
const args = ["--leader-elect", "--leader-election-namespace=default"];
const LEADING = 'leader_election_master_status{name="restock"}';

await fleet.addNode("led");
await fleet.addPolicy("led", { advertise: [{ name: DONGLE, quantity: 4 }] });

/** A leader behind a proxy, and a standby. Their clocks are hours apart, which must make no difference. */
async function pair(t, standbySkewSeconds = 7200) {
  await api.delete(`${LEASES}/restock`).catch(ignore(404));
  const proxy = await proxyFor(t, cluster);
  const leader = await operatorFor(t, cluster, { args, kubeconfig: proxy.kubeconfig });
  await leader.logged(/became the leader/);
  await fleet.valueBecomes("led", DONGLE, "4/4");
  await fleet.settle();
  const standby = await operatorFor(t, cluster, { args, clockSkewSeconds: standbySkewSeconds });
  await standby.logged(/standing by/);
  return { leader, standby, proxy };
}

const damage = () => fleet.kubeletWrites("led", values({ [DONGLE]: 0 }));
const repaired = () => fleet.valueBecomes("led", DONGLE, "4/4", { timeoutMs: 60_000 });
const writesOtherThanLeases = (proxy, from) =>
  proxy.seen.slice(from).filter(({ method, path }) => method !== "GET" && !path.includes("/leases"));

test("a standby is ready, writes nothing and doubles no figure; at SIGTERM the leader hands it the lease", async (t) => {
  const { leader, standby } = await pair(t);
  const renewTime = async () => (await api.get(`${LEASES}/restock`)).spec.renewTime;
  const renewals = new Set();
  await eventually(async () => renewals.add(await renewTime()).size > 2);
  assert.deepEqual([await leader.metric(LEADING), await standby.metric(LEADING)], [1, 0]);
  assert.equal(await leader.metric('restock_nodes{policy="led",state="ready"}'), 1);
  assert.doesNotMatch(
    await standby.scrape(),
    /^restock_(nodes|gated_nodes|pods_at_risk|problems)\{|method="(PATCH|POST|PUT)"/m,
  );

  const holders = [];
  t.after(await api.watch(LEASES, ({ object }) => holders.push(object.spec.holderIdentity ?? "")));
  const exited = leader.stop("SIGTERM");
  await leader.logged(/"stopping"/);
  await damage();
  await repaired();
  await eventually(() => holders.includes(""));
  assert.equal(await exited, 0);
  assert.equal(await standby.metric(LEADING), 1);
});

test("after kill -9 of the leader, the standby repairs", async (t) => {
  const { leader } = await pair(t, -7200);
  await leader.stop("SIGKILL");
  await damage();
  await repaired();
});

test("a leader that was frozen writes nothing when it wakes", async (t) => {
  const { leader, proxy } = await pair(t);
  leader.child.kill("SIGSTOP");
  await damage();
  await repaired();
  const from = proxy.seen.length;
  leader.child.kill("SIGCONT");
  await leader.logged(/lost the lease/);
  await damage();
  await repaired();
  await fleet.settle();
  assert.deepEqual(writesOtherThanLeases(proxy, from), []);
});

test("a leader that is cut off from its lease stops writing before the standby starts, and can lead again", async (t) => {
  const { leader, standby, proxy } = await pair(t);
  proxy.decide = ({ path }) => (path.includes("/leases") ? "silence" : undefined);
  await becomes(() => leader.metric(LEADING), 0);
  assert.equal(await standby.metric(LEADING), 0);
  const from = proxy.seen.length;
  await damage();
  await repaired();
  assert.deepEqual(writesOtherThanLeases(proxy, from), []);

  proxy.decide = () => undefined;
  await standby.stop();
  await damage();
  await repaired();
});
