import assert from "node:assert/strict";
import { test } from "node:test";
import { CONTROLLER_RULES } from "../../harness/control-plane.ts";
import { DONGLE, GPU } from "../../harness/objects.ts";
import { operatorFor } from "../../harness/operator.ts";
import { proxyFor } from "../../harness/proxy.ts";
import { becomes, eventually } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, fleet } = await testCluster({ durable: true });
const dongles = (quantity) => ({ advertise: [{ name: DONGLE, quantity }] });
const WITHIN_90_S = { timeoutMs: 90_000, everyMs: 250 };
const safety = async (name) => {
  const { status, reason } = await fleet.condition(name, "KubeletRestartSafe");
  return `${status} ${reason}`;
};

test("with no sight of pods nothing is lowered, and after a minute nothing is called safe or ready", async (t) => {
  await cluster.grant("limited", CONTROLLER_RULES);
  const proxy = await proxyFor(t, cluster);
  const operator = await operatorFor(t, cluster, {
    kubeconfig: cluster.kubeconfigFor("limited", { cluster: proxy.address }),
  });
  await fleet.addNode("blind");
  await fleet.addPolicy("blind", dongles(4));
  await becomes(() => safety("blind"), "True NoPodsAtRisk");

  await cluster.grant(
    "limited",
    CONTROLLER_RULES.filter(({ resources }) => !resources.includes("pods")),
  );
  await eventually(
    () => {
      for (const watch of proxy.watches("/pods")) watch.cut();
      return operator.logs.some(({ err }) => /missing permission to watch pods/.test(err));
    },
    { everyMs: 250 },
  );
  for (const name of "abcd") await fleet.addPod(name, "blind", { requests: { [DONGLE]: 1 } });
  await fleet.editPolicy("blind", dongles(2));
  assert.match((await fleet.problemOf("blind", "Shrinking")).message, /once restock has an up-to-date list of pods/);
  assert.equal(await fleet.value("blind", DONGLE), "4/4");
  assert.doesNotMatch(await operator.scrape(), /^restock_pods_(at_risk|without_device)\{/m);

  proxy.decide = ({ path }) => (path.startsWith("/api/v1/nodes?") ? 403 : undefined);
  for (const watch of proxy.watches("/nodes")) watch.cut();
  await becomes(() => safety("blind"), "Unknown CacheStale", WITHIN_90_S);
  const { ready } = await fleet.statusOf("blind", (status) => status.ready.status === "Unknown", WITHIN_90_S);
  assert.deepEqual(
    [ready.reason, ready.message],
    ["CacheStale", "restock is getting no updates about nodes from the API server"],
  );
  assert.doesNotMatch(await operator.scrape(), /^restock_nodes\{/m);

  proxy.decide = () => undefined;
  await cluster.grant("limited", CONTROLLER_RULES);
  await becomes(() => safety("blind"), "True NoPodsAtRisk");
  await fleet.statusOf(
    "blind",
    ({ ready, problems }) => ready.status === "True" && /they hold 4/.test(problems[0].message),
  );
  assert.equal(await fleet.value("blind", DONGLE), "4/4");
});

test("after etcd is restored from an older snapshot, a reboot is stripped, whether or not restock saw the outage", async (t) => {
  await fleet.addNode("restored", { resources: { [GPU]: 2 } });
  await fleet.addPolicy("restored", { devicePlugins: [{ name: GPU }] });
  const proxy = await proxyFor(t, cluster);
  const operator = await operatorFor(t, cluster, { kubeconfig: proxy.kubeconfig });
  await fleet.statusOf("restored", ({ readyNodes }) => readyNodes === 1);
  const restore = await cluster.snapshot();

  for (const sawOutage of [true, false]) {
    for (let count = 0; count < 300; count++) await fleet.annotate("restored", { count: String(count) });
    await fleet.settle();
    // A load balancer may hold restock's requests until there is a server again.
    if (!sawOutage) operator.child.kill("SIGSTOP");
    await restore();
    if (!sawOutage) operator.child.kill("SIGCONT");
    assert.equal(await fleet.value("restored", GPU), "2/2");
    await fleet.reboot("restored");
    await fleet.valueBecomes("restored", GPU, "0/0", WITHIN_90_S);
  }
  await operator.logged(/the API server's nodes are older than restock's copy/);
});
