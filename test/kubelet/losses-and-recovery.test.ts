// Bringing a node back into service, with the real kubelet, scheduler and workload controllers.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ignore, PODS } from "../../harness/api.ts";
import { CONTROLLER_RULES, RECOVERY_RULES } from "../../harness/control-plane.ts";
import { devicePlugin } from "../../harness/kubelet/device-plugin.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { canTest, kubeletFlagsFor, lane } from "../../harness/lanes.ts";
import { conditionIn, container, GPU, podObject } from "../../harness/objects.ts";
import { operatorFor } from "../../harness/operator.ts";
import { becomes, eventually, succeeds } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

const ONE_GPU = { requests: { [GPU]: 1 } };
const PATIENTLY = { timeoutMs: 90_000, everyMs: 250 };
const LISTING_DEVICES = { flags: kubeletFlagsFor("ResourceHealthStatus") };
const BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

await withMachine({ gates: ["ResourceHealthStatus"] }, (machine) => {
  const { cluster, api, fleet } = machine;
  const podsOf = (app) => api.list(`${PODS}?labelSelector=app%3D${app}`);

  test("a lost device closes the gate and its return opens it; a restart of the plugin or the kubelet does neither", async (t) => {
    await machine.reset();
    const plugin = devicePlugin(GPU, 2);
    await succeeds(plugin.register);
    await fleet.valueBecomes(NODE, GPU, "2/2");
    await fleet.addPolicy("gpu", { devicePlugins: [{ name: GPU, allHealthy: true }], gate: { whileRunning: {} } });
    const operator = await operatorFor(t, cluster);
    const isReady = (status) => fleet.conditionBecomes(NODE, "ExtendedResourcesReady", status);
    const told = () =>
      operator.logs.flatMap(({ reason, msg }) =>
        /^Resource/.test(reason) || /gate$/.test(msg) ? (reason ?? msg) : [],
      );
    await isReady("True");

    for (const interrupt of [machine.restartKubelet, plugin.stop]) {
      await interrupt();
      await isReady("False");
      await succeeds(plugin.register);
      await isReady("True");
    }
    await becomes(told, ["ResourceLost", "ResourceRecovered"]);

    await fleet.editPolicy("gpu", { gate: { whileRunning: { afterSeconds: 1 } } });
    plugin.lose("device-0");
    await becomes(() => fleet.gated(NODE), true);
    await machine.addPod("train", ONE_GPU);
    await succeeds(async () =>
      assert.match(conditionIn(await fleet.pod("train"), "PodScheduled").message, /untolerated taint/),
    );
    plugin.regain("device-0");
    await becomes(() => machine.starts("train"), [true]);
    await becomes(() => told().slice(2), ["ResourceLost", "closed a gate", "ResourceRecovered", "opened a gate"]);
  });

  /** A Deployment, a StatefulSet, a Job and a bare pod, each labelled with its name. */
  async function startWorkloads(t) {
    const template = (app, more = {}) => ({
      metadata: { labels: { app } },
      spec: podObject(app, { hostNetwork: true, ...ONE_GPU, ...more }).spec,
    });
    const serving = (app) => ({ selector: { matchLabels: { app } }, template: template(app) });
    for (const [group, plural, name, spec] of [
      ["apps", "deployments", "deployment", serving("deployment")],
      ["apps", "statefulsets", "statefulset", { ...serving("statefulset"), serviceName: "none" }],
      ["batch", "jobs", "job", { backoffLimit: 5, template: template("job", { restartPolicy: "OnFailure" }) }],
    ]) {
      const path = `/apis/${group}/v1/namespaces/default/${plural}`;
      await api.create(path, { metadata: { name }, spec });
      t.after(() => api.delete(`${path}/${name}?propagationPolicy=Background`).catch(ignore(404)));
    }
    await machine.addPod("bare", { ...ONE_GPU, metadata: { labels: { app: "bare" } } });
  }

  /** For each of an app's pods: why it failed, or whether its container has a device. */
  const fates = async (app) =>
    Promise.all(
      (await podsOf(app)).map(async ({ metadata: { name }, status }) => {
        if (status.phase !== "Running") return status.phase === "Failed" ? "refused" : status.phase;
        return (await machine.starts(name)).at(-1) ? "device" : "no device";
      }),
    );
  const become = async (expected) => {
    for (const [app, all] of Object.entries(expected))
      await becomes(async () => (await fates(app)).sort(), all, PATIENTLY);
  };
  const reported = async () =>
    (await fleet.statusOf("gpu")).problems
      .filter(({ reason }) => reason === "NotRecovered")
      .map(({ message }) => /^default\/([a-z]+)/.exec(message)[1])
      .sort();

  test("through a lost race and a reboot, a Deployment and a StatefulSet are recovered, and a Job and a bare pod reported", async (t) => {
    await cluster.grant("restock", [...CONTROLLER_RULES, ...RECOVERY_RULES]);
    await machine.reset(LISTING_DEVICES);
    const plugin = devicePlugin(GPU, 8);
    await succeeds(plugin.register);
    const recovery = { deleteRefusedPods: true, evictPodsWithoutDevice: true };
    await fleet.addPolicy("gpu", { devicePlugins: [{ name: GPU }], gate: {}, recovery });
    await startWorkloads(t);
    await machine.addPod("crashed", {
      restartPolicy: "Never",
      containers: [container("main", { [GPU]: 1 }, { command: ["/bin/busybox", "false"] })],
    });
    await become({ deployment: ["device"], statefulset: ["device"], job: ["device"], bare: ["device"] });
    await eventually(async () => (await fleet.pod("crashed")).status.phase === "Failed");
    const listsDevices = canTest(t, "ResourceHealthStatus");
    if (listsDevices) await machine.deviceIsListed("bare");
    // It starts only now, so its first sight of the pods shows it that this kubelet lists devices.
    let operator = await operatorFor(t, cluster);
    await fleet.conditionBecomes(NODE, "KubeletRestartSafe", "True");

    if (listsDevices) {
      await api.create(BUDGETS, {
        metadata: { name: "keep" },
        spec: { minAvailable: 1, selector: { matchLabels: { app: "statefulset" } } },
      });
      await operator.stop();
      await machine.reimage(LISTING_DEVICES);
      await become({ deployment: ["no device"], statefulset: ["no device"], job: ["no device"], bare: ["no device"] });
      operator = await operatorFor(t, cluster);
      await succeeds(plugin.register);
      await become({ deployment: ["device"] });
      await operator.logged(/statefulset-0.*disruption budget/, PATIENTLY);
      await becomes(reported, ["bare", "job", "statefulset"]);
      await become({ statefulset: ["no device"] });
      await api.delete(`${BUDGETS}/keep`);
      await become({ statefulset: ["device"], job: ["no device"], bare: ["no device"] });
      await eventually(async () => (await fleet.events("statefulset-0", "PodWithoutDeviceEvicted")).length === 1);
    }

    await machine.powerOff();
    await machine.startKubelet(LISTING_DEVICES);
    await become({ bare: ["refused"] });
    for (const app of ["deployment", "job"])
      await eventually(async () => (await fates(app)).includes("refused"), PATIENTLY);
    await succeeds(plugin.register);
    await become({ deployment: ["device"], statefulset: ["device"], bare: ["refused"] });
    // A 1.30 kubelet admits even a Failed pod again, and overwrites its reason.
    const rewritten = lane.atLeast("1.31") ? [] : ["crashed"];
    for (const name of rewritten) await machine.fateBecomes(name, "UnexpectedAdmissionError");
    await becomes(async () => [...new Set(await reported())], ["bare", ...rewritten, "job"]);
    const touched = cluster
      .requests()
      .filter(({ user, resource, verb }) => user === "restock" && resource === "pods" && /create|delete/.test(verb));
    assert.deepEqual(
      [...new Set(touched.map(({ name }) => name.split("-")[0]))].filter((app) => app !== "statefulset"),
      ["deployment"],
    );
  });
});
