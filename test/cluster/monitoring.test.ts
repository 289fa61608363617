import assert from "node:assert/strict";
import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { parse } from "yaml";
import { render } from "../../harness/helm.ts";
import { DONGLE, GPU } from "../../harness/objects.ts";
import { operatorFor } from "../../harness/operator.ts";
import { freePort, must, start } from "../../harness/processes.ts";
import { prometheus } from "../../harness/tools.ts";
import { becomes, succeeds } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, fleet } = await testCluster();
const { the } = await render({
  "serviceMonitor.enabled": true,
  "prometheusRule.enabled": true,
  "dashboard.enabled": true,
});
const file = (name, content) => {
  writeFileSync(join(cluster.folder, name), JSON.stringify(content));
  return join(cluster.folder, name);
};
const rules = the("PrometheusRule").spec;
const rulesFile = file("rules.json", rules);

test("the ServiceMonitor finds the Service and its port", () => {
  const [{ metadata, spec }, monitor] = [the("Service"), the("ServiceMonitor").spec];
  assert.deepEqual({ ...metadata.labels, ...monitor.selector.matchLabels }, metadata.labels);
  assert.equal(monitor.endpoints[0].port, spec.ports[0].name);
});

test("each alert fires and stays quiet as it should, and has a runbook", async () => {
  const cases = join(cluster.folder, "alerts.yaml");
  copyFileSync("test/cluster/alerts.yaml", cases);
  await must(prometheus("promtool"), ["check", "rules", rulesFile]);
  await must(prometheus("promtool"), ["test", "rules", cases]);

  const checks = parse(readFileSync(cases, "utf8")).tests.flatMap((each) => each.alert_rule_test);
  const runbooks = readFileSync("docs/troubleshooting.md", "utf8");
  for (const { alert } of rules.groups[0].rules) {
    assert.deepEqual(
      new Set(checks.filter(({ alertname }) => alertname === alert).map(({ exp_alerts }) => exp_alerts.length > 0)),
      new Set([true, false]),
      alert,
    );
    assert.ok(runbooks.includes(`# ${alert}\n`), alert);
  }
});

test("with a runbook URL, every alert links to its own heading there", async () => {
  const runbookUrl = "https://wiki.example.com/restock?lang=en&v=2";
  const linked = await render({ prometheusRule: { enabled: true, runbookUrl } });
  const linksOf = ({ groups }) =>
    groups[0].rules.map(({ annotations }) => [annotations.runbook_url, annotations.runbook]);
  assert.deepEqual(
    linksOf(linked.the("PrometheusRule").spec),
    rules.groups[0].rules.map(({ alert }) => Array(2).fill(`${runbookUrl}#${alert.toLowerCase()}`)),
  );
});

test("a KubeVirt VM is counted as at risk, but is in the alert's metric only once a restart is sure to kill it", async (t) => {
  const operator = await operatorFor(t, cluster);
  const nodeSelector = { "kubevirt.io/schedulable": "true", hpc: "true" };
  await fleet.addNode("vms", { labels: { pool: "vms", ...nodeSelector } });
  await fleet.addPolicy("vms");
  await fleet.addPod("virt-launcher", "vms", { nodeSelector });
  const { expr } = rules.groups[0].rules.find(({ alert }) => alert === "RestockPodsAtRisk");
  const metrics = ["restock_pods_at_risk", /restock_\w+/.exec(expr)[0]];
  const counts = () => Promise.all(metrics.map((name) => operator.metric(`${name}{reason="NodeAffinity"}`)));
  await becomes(counts, [1, 0]);
  await fleet.label("vms", { hpc: null });
  await becomes(counts, [1, 1]);
});

test("a real Prometheus scrapes the operator, and every query of the dashboard and the alerts finds data", async (t) => {
  const operator = await operatorFor(t, cluster, { args: ["--metrics-node-names"] });
  const port = await freePort();
  const target = { targets: [`127.0.0.1:${operator.metricsPort}`], labels: { namespace: "restock" } };
  const config = file("prometheus.json", {
    global: { scrape_interval: "500ms" },
    scrape_configs: [{ job_name: "restock", static_configs: [target] }],
  });
  start(
    prometheus("prometheus"),
    [
      `--config.file=${config}`,
      `--storage.tsdb.path=${join(cluster.folder, "tsdb")}`,
      `--web.listen-address=127.0.0.1:${port}`,
    ],
    {
      log: join(cluster.folder, "prometheus.log"),
    },
  );
  const query = async (expression) =>
    (await (await fetch(`http://127.0.0.1:${port}/api/v1/query?query=${encodeURIComponent(expression)}`)).json()).data
      .result;
  await becomes(async () => (await query("up == 1")).length, 1, { timeoutMs: 60_000 });

  await fleet.addPolicy("watched", {
    advertise: [{ name: DONGLE, quantity: 4 }],
    devicePlugins: [{ name: GPU, daemonSet: "default/plugin" }],
    gate: {},
    recovery: { restartPlugins: true },
  });
  await fleet.addNode("watched");
  await becomes(() => fleet.gated("watched"), true);
  await fleet.pluginReports("watched", { [GPU]: 1 });
  await fleet.addPolicy("overdue", { waitFor: [{ name: GPU }], gate: { timeoutSeconds: 1 } });
  await fleet.addNode("overdue");

  const panels = JSON.parse(the("ConfigMap").data["restock.json"]).panels.flatMap(({ targets }) =>
    targets.map(({ expr }) => expr),
  );
  const alerts = rules.groups[0].rules.map(({ expr }) => /\w+\{[^}]*\}/.exec(expr)[0]);
  for (const expression of [...panels, ...alerts]) {
    await succeeds(async () => {
      const series = await query(expression.replaceAll("$job", "restock").replaceAll("$__rate_interval", "1m"));
      assert.ok(series.length > 0 && series.every(({ value }) => value[1] !== "NaN"), expression);
    });
  }
});
