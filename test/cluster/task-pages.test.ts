// Follows the manual's task pages on one cluster, each test going on where the last ended. The commands and their output
// come from the pages. This file supplies what the nodes do in between, and checks what the sentences promise.

import assert from "node:assert/strict";
import { copyFileSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { after, test } from "node:test";
import { parse } from "yaml";
import { CRDS, NODES, PODS, POLICIES } from "../../harness/api.ts";
import { runDeployment } from "../../harness/deployment.ts";
import { tryRegistering } from "../../harness/guard.ts";
import { GUARD_FLAGS } from "../../harness/helm.ts";
import { lane, offers } from "../../harness/lanes.ts";
import {
  daemonSetObject,
  MOUNTS_PLUGIN_FOLDER,
  nodeObject,
  podObject,
  recordsIn,
  valueIn,
} from "../../harness/objects.ts";
import { isShownBy, stepsOf, terminalFor } from "../../harness/pages.ts";
import { helm } from "../../harness/tools.ts";
import { becomes, succeeds } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const PAGES = ["install", "first-policy", "troubleshooting", "change-a-value", "reboots", "nvidia", "upgrade"];

/** Every other command on those pages is run. */
const NOT_RUN = [
  [/^docker buildx /, "needs Docker and a registry"],
  [/^npm (run binary|install) /, "writes into the checkout, which other tests are using"],
  [/^(systemctl|journalctl|rm \/etc\/systemd)/, "needs systemd, so test/systemd runs it"],
  [/^ls -l \/dev\/dri/, "needs a GPU"],
  [/^restock probe NODE$/, "needs a kubelet to answer"],
  [/^restock preflight gpu-1 --event reboot/, "needs a kubelet, so test/kubelet/reboots-page.test.ts runs it"],
  [/^(helm template|kubectl apply|kubectl delete -f|restock stand-in)$/, "only names a command"],
] as const;

const GPU = "nvidia.com/gpu";
const LICENCE = "example.com/licence";
const NAMES = ["gpu-1", "gpu-2", "gpu-3"];
const PLUGIN = "nvidia-device-plugin-daemonset";
const PLUGIN_SETS = "/apis/apps/v1/namespaces/gpu-operator/daemonsets";
const PLUGIN_PODS = "/api/v1/namespaces/gpu-operator/pods";

const { cluster, api, fleet } = await testCluster({ crd: false, audit: false, flags: GUARD_FLAGS });
after(await runDeployment(cluster, "restock"));
const terminal = terminalFor(cluster, { helm: helm() });
for (const folder of ["charts", "examples"]) symlinkSync(resolve(folder), join(terminal.cwd, folder));
/** Stands for a node's root folder. */
const root = join(terminal.cwd, "node");

for (const name of NAMES) {
  await fleet.addNode(name, {
    labels: { pool: "gpu", "kubernetes.io/hostname": name, "kubernetes.io/os": "linux" },
    resources: { [GPU]: 8 },
  });
  await fleet.kubeletWrites(name, { nodeInfo: { kubeletVersion: `v${lane.version}` } });
  await fleet.untaint(name, "node.kubernetes.io/not-ready");
}
await api.create("/api/v1/namespaces", { metadata: { name: "gpu-operator" } });
await api.create("/api/v1/namespaces/gpu-operator/serviceaccounts", { metadata: { name: "default" } });
const plugin = await api.create(PLUGIN_SETS, daemonSetObject(PLUGIN, MOUNTS_PLUGIN_FOLDER));

const textOf = (name) => readFileSync(`docs/${name}.md`, "utf8");
const licencesBecome = (...expected) =>
  becomes(() => Promise.all(NAMES.map((name) => fleet.value(name, LICENCE))), expected);
const scaled = () => terminal.take({ command: "kubectl -n restock rollout status deployment restock --timeout=2m" });
const allReady = () => fleet.statusOf("gpu", ({ readyNodes }) => readyNodes === NAMES.length);

/** A command that a sentence mentions is run only the first time. */
const taken = new Set();
let unfinished = "";

/** A test that takes the page's steps in order. Those that `scenario` leaves are taken after it. */
function follow(name, scenario) {
  test(`docs/${name}.md works as it is written`, async (t) => {
    if (unfinished) return t.skip(`it goes on from docs/${unfinished}.md, which failed`);
    unfinished = name;
    const steps = stepsOf(`docs/${name}.md`).filter(
      ({ command = "" }) => !NOT_RUN.some(([pattern]) => pattern.test(command)),
    );
    function takeNext(codes = undefined) {
      const step = steps.shift();
      if (step.isQuoted && taken.has(step.command)) return undefined;
      taken.add(step.command);
      const command = step.command
        ?.replace(/\bNODE\b/, "gpu-3")
        .replace(/\bNAME\b/, "gpu")
        .replace(/(?<=^| )\/(usr|etc)\//g, `${root}$&`);
      // A sentence does not say whether restock will find something.
      return terminal.take({ ...step, command }, codes ?? (step.isQuoted && /^restock/.test(command) ? [0, 1] : [0]));
    }
    const page = {
      /** Takes the steps before the next command that begins so. */
      async upTo(start) {
        const index = steps.findIndex(({ command }) => command?.startsWith(start));
        assert.notEqual(index, -1, `the rest of the page has no ${start}`);
        for (let left = index; left > 0; left--) await takeNext();
      },
      /** Takes that command too, and gives its output. */
      async through(start, code = 0) {
        await page.upTo(start);
        return takeNext([code]);
      },
      async finish() {
        while (steps.length > 0) await takeNext();
      },
    };
    await scenario(page);
    await page.finish();
    unfinished = "";
  });
}

test("a sample allows other times and widths, and what its dots stand for, but nothing else", () => {
  const sample = "A   B\n...\nsince 2026-06-01T12:00:00Z (4m ago): 1.5 ...\n";
  const last = "since 2027-01-02T03:04:05Z (1h2m ago): 1.5 left\n";
  assert.ok(isShownBy(sample, `A       B\n${last}`) && isShownBy(sample, `A  B\none\n\ntwo\n${last}`));
  for (const output of [
    `A  C\n${last}`,
    `first\nA  B\n${last}`,
    `A  B\n${last}more\n`,
    `A  B\n${last.replace(".", "0")}`,
  ])
    assert.ok(!isShownBy(sample, output), output);
});

test("each command that is not run is still on a page", () => {
  const commands = PAGES.flatMap((name) => stepsOf(`docs/${name}.md`)).map(({ command = "" }) => command);
  assert.deepEqual(
    NOT_RUN.filter(([pattern]) => !commands.some((command) => pattern.test(command))),
    [],
  );
});

follow("install", async (page) => {
  const before = await api.list(NODES);
  await page.through("helm install");
  await page.through("restock check");

  // The Prometheus Operator's kinds.
  const group = "monitoring.coreos.com";
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  const versions = [{ name: "v1", served: true, storage: true, schema }];
  const paths = [];
  for (const kind of ["ServiceMonitor", "PrometheusRule"]) {
    const plural = `${kind.toLowerCase()}s`;
    const spec = { group, scope: "Namespaced", names: { kind, plural }, versions };
    await api.create(CRDS, { metadata: { name: `${plural}.${group}` }, spec });
    paths.push(`/apis/${group}/v1/namespaces/restock/${plural}`);
  }
  await becomes(async () => (await api.get(`/apis/${group}/v1`)).resources.length, paths.length);
  await page.finish();
  for (const path of paths) assert.equal((await api.list(path)).length, 1, path);
  assert.deepEqual(await api.list(NODES), before);
});

follow("first-policy", async (page) => {
  await page.through("restock plan", 1);
  await page.through("kubectl apply");
  await allReady();
  await page.through("restock status");
  await licencesBecome("4/4", "4/4", "4/4");

  const spec = parse(/^tolerations:\n.*/m.exec(textOf("first-policy"))[0]);
  await api.patch(`${PLUGIN_SETS}/${PLUGIN}`, { spec: { template: { spec } } });
  await page.upTo("restock check");
  assert.ok((await fleet.policy("gpu")).spec.gate);
  await allReady();
  if (offers("MutatingAdmissionPolicy")) {
    const node = nodeObject("gpu-4", { labels: { pool: "gpu" } });
    // The API server looks for new CRDs every 30 s.
    await becomes(async () => valueIn(await tryRegistering(api, node), GPU), "0/0", { timeoutMs: 90_000 });
  }
});

follow("troubleshooting", async (page) => {
  // Two nodes are full. The third reboots, and its plugin keeps crashing.
  for (const index of [1, 2]) await fleet.addPod(`job-${index}`, `gpu-${index}`, { requests: { [GPU]: 8 } });
  await api.create(PODS, podObject("train", { requests: { [GPU]: 1 } }));
  const owner = { apiVersion: "apps/v1", kind: "DaemonSet", name: PLUGIN, uid: plugin.metadata.uid, controller: true };
  const metadata = { namespace: "gpu-operator", labels: { app: PLUGIN }, ownerReferences: [owner] };
  const pod = `${PLUGIN}-x7k2p`;
  await api.create(PLUGIN_PODS, podObject(pod, { nodeName: "gpu-3", metadata, ...MOUNTS_PLUGIN_FOLDER }));
  const crashing = { name: "main", restartCount: 5, state: { waiting: { reason: "CrashLoopBackOff" } } };
  await api.patch(`${PLUGIN_PODS}/${pod}/status`, { status: { phase: "Running", containerStatuses: [crashing] } });
  await fleet.reboot("gpu-3");
  await becomes(() => fleet.gated("gpu-3"), true);
  await fleet.problemOf("gpu", "ResourceMissing");

  await page.through("restock status pod/train", 1);
  await page.through("restock status gpu-3", 1);
  await page.through("kubectl -n restock scale");
  await scaled();
  await page.finish();
  await licencesBecome("4/4", "4/4", "4/4");
  assert.ok(await fleet.gated("gpu-3"));

  await fleet.annotate("gpu-3", { "restock.dev/paused": null });
  await fleet.editPolicy("gpu", { dryRun: null });
  await terminal.take({ command: "kubectl -n restock scale deployment restock --replicas=2" });
  await scaled();
  for (const name of ["train", "job-1", "job-2"]) await fleet.deletePod(name);
  await api.delete(`${PLUGIN_PODS}/${pod}?gracePeriodSeconds=0`);
  await fleet.pluginReports("gpu-3", { [GPU]: 8 });
  await allReady();
});

follow("change-a-value", async (page) => {
  await page.through("kubectl apply -f canary.yaml");
  await licencesBecome("6/6", "4/4", "4/4");
  await fleet.statusOf("canary", ({ readyNodes }) => readyNodes === 1);
  await page.through("kubectl apply -f gpu.yaml");
  await succeeds(async () => {
    const { metadata, status } = await fleet.policy("gpu");
    assert.equal(status.observedGeneration, metadata.generation);
    assert.match(JSON.stringify(status), /1 of 3 nodes/);
  });
  await page.through("restock status");
  await licencesBecome("6/6", "4/4", "4/4");

  await fleet.editPolicy("gpu", { rolloutSeconds: 0 });
  await licencesBecome("6/6", "6/6", "6/6");
  for (const policy of ["canary", "gpu"]) {
    await page.through(`kubectl delete nrp ${policy}`);
    await fleet.settle();
  }
  await licencesBecome("6/6", "6/6", "6/6");
  await page.finish();
  await licencesBecome("absent", "absent", "absent");
});

follow("reboots", async (page) => {
  for (const folder of ["usr/local/bin", "etc/systemd/system"]) mkdirSync(join(root, folder), { recursive: true });
  copyFileSync(join(terminal.bin, "restock"), join(terminal.cwd, "restock"));
  await page.finish();
  assert.match(
    readFileSync(join(root, "etc/systemd/system/restock-stand-in.service"), "utf8"),
    /^ExecStart=.* stand-in --resource=nvidia.com\/gpu --kubeconfig=\S+\/etc\/kubernetes\/kubelet.conf$/m,
  );
});

follow("nvidia", async (page) => {
  await page.through("kubectl apply");
  await fleet.statusOf("all-plugins", ({ readyNodes }) => readyNodes === NAMES.length);
  assert.match(await page.through("restock status"), /Protected at a reimage: 3 of 3/);
  const { daemonsets } = parse(/^```yaml\n(.*?)^```/ms.exec(textOf("nvidia"))[1]);
  await api.patch(`${PLUGIN_SETS}/${PLUGIN}`, { spec: { template: { spec: daemonsets } } });
  await page.finish();
  assert.ok((await fleet.policy("all-plugins")).spec.gate);
});

follow("upgrade", async (page) => {
  await terminal.take({ command: "kubectl apply -f gpu.yaml" });
  await allReady();
  await page.through("helm uninstall");
  await licencesBecome("6/6", "6/6", "6/6");
  assert.equal((await api.list(POLICIES)).length, 2);
  await page.finish();
  for (const node of await api.list(NODES))
    assert.deepEqual([valueIn(node, LICENCE), valueIn(node, GPU), recordsIn(node)], ["absent", "8/8", []]);
});

test("the README's three steps work as they are written", async (t) => {
  if (unfinished) return t.skip(`it goes on from docs/${unfinished}.md, which failed`);
  const steps = stepsOf("README.md").filter(({ command, isQuoted }) => !isQuoted && !/^(npm|docker) /.test(command));
  const [preflight, install, apply, status, ...others] = steps;
  await becomes(() => api.list(CRDS).then((all) => all.some(({ spec }) => spec.group === "restock.dev")), false);
  for (const step of [preflight, install, apply]) await terminal.take(step);
  // What the stand-in's pods do on real nodes, as test/systemd shows.
  for (const { metadata, status } of await api.list(NODES)) {
    const report = {
      ...status.nodeInfo,
      version: "0",
      enabled: true,
      resources: [GPU],
      outcome: "installed",
      leftAt: "",
    };
    await fleet.annotate(metadata.name, { "restock.dev/stand-in": JSON.stringify(report) });
  }
  await succeeds(() => terminal.take(status));
  assert.deepEqual(others, []);
});
