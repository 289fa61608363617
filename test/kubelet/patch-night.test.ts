// One node through a night of restarts and reboots, each test going on where the last ended. At first the cluster has
// never seen restock.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { PODS } from "../../harness/api.ts";
import { admittingOnce } from "../../harness/kubelet/hold.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { nextSecond } from "../../harness/kubelet/prediction.ts";
import { admittingOnceListed, reportOn, STAND_IN, standInFor } from "../../harness/kubelet/stand-in.ts";
import { lane } from "../../harness/lanes.ts";
import { container, GPU, podObject } from "../../harness/objects.ts";
import { BUNDLE, NO_CONFIG, operatorFor, restock } from "../../harness/operator.ts";
import { hasExited, start } from "../../harness/processes.ts";
import { kubernetes } from "../../harness/tools.ts";
import { startPlugin } from "../../harness/trial/plugin.ts";
import { becomes, eventually, succeeds } from "../../harness/wait.ts";
import { rulesOf } from "../../src/kubelet/versions.ts";
import { withMachine } from "../support/kubelet/suite.ts";

const PAGE = readFileSync("docs/patch-night.md", "utf8");
const DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments";
const PATIENTLY = { timeoutMs: 90_000, everyMs: 100 };

function night(machine) {
  const { cluster, api, fleet } = machine;
  const admin = (...args) => restock(cluster.kubeconfig, args);
  const file = (name) => join(cluster.folder, name);
  let plugin = null;

  /** Starts a program, whose output can be waited for while it runs. */
  function launch(t, program, args) {
    const env = {
      ...NO_CONFIG,
      KUBECONFIG: cluster.kubeconfig,
      HOME: file("home"),
      PATH: `${file("bin")}:${NO_CONFIG.PATH}`,
    };
    // In a group of its own, or a script's command would outlive a failed test and keep this file from ending.
    const child = start(program, args, { env, detached: true });
    t.after(() => hasExited(child) || process.kill(-child.pid, "SIGKILL"));
    const closed = once(child, "close");
    let output = "";
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (chunk) => (output += chunk));
    return {
      async says(pattern) {
        await eventually(() => pattern.test(output) || hasExited(child), PATIENTLY).catch(() => {});
        assert.match(output, pattern);
      },
      async succeeds() {
        await eventually(() => hasExited(child), PATIENTLY).catch(() => assert.fail(output));
        assert.equal((await closed)[0], 0, output);
        return output;
      },
    };
  }

  /** Runs the page's script until it has asked for the reboot and is waiting, and then cuts the power. */
  async function rebootByScript(t, ...args) {
    rmSync(file("ssh.log"), { force: true });
    const script = launch(t, "sh", [file("reboot-node.sh"), NODE, ...args]);
    await script.says(/has not reported a new boot ID/);
    assert.equal(readFileSync(file("ssh.log"), "utf8"), `${NODE} sudo systemctl reboot\n`);
    plugin.holdBack();
    await machine.powerOff();
    return script;
  }

  const serving = () => api.list(`${PODS}?labelSelector=app%3Dserving`);
  const runningPod = () =>
    eventually(async () => (await serving()).find(({ status }) => status.phase === "Running").metadata.name, PATIENTLY);

  before(async () => {
    for (const folder of ["bin", "home"]) mkdirSync(file(folder));
    const program = (name, line) => writeFileSync(file(`bin/${name}`), `#!/bin/sh\n${line}\n`, { mode: 0o755 });
    program("restock", `exec '${process.execPath}' '${BUNDLE}' "$@"`);
    program("ssh", `echo "$@" > '${file("ssh.log")}'; exit 255`);
    symlinkSync(kubernetes("kubectl"), file("bin/kubectl"));
    writeFileSync(file("reboot-node.sh"), /```sh\n(.*?)```/s.exec(PAGE)[1]);

    await machine.reset();
    plugin = await startPlugin(machine, { devices: 2, pluginRunsAs: "pod" });
    const labels = { app: "serving" };
    const { spec } = podObject("serving", { hostNetwork: true, requests: { [GPU]: 1 } });
    await api.create(DEPLOYMENTS, {
      metadata: { name: "serving" },
      spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
    });
    const failing = container("main", {}, { command: ["/bin/busybox", "false"] });
    await machine.addPod("exited", { nodeName: NODE, restartPolicy: "Never", containers: [failing] });
    await runningPod();
    await machine.fateBecomes("exited", "Failed");
  });
  after(async () => {
    await plugin.stop();
    // The plugin's container holds a connection to this process.
    await machine.powerOff();
  });

  test("preflight names the pods that a larger systemReserved and a lower maxPods then kill", async (t) => {
    const { capacity } = (await fleet.node(NODE)).status;
    const run = async (name, requests) => {
      await nextSecond();
      await machine.runPod(name, { requests });
    };
    await run("big", { memory: "600Mi" });
    await run("small", { memory: "100Mi" });
    await run("extra", {});
    const config = {
      maxPods: 3,
      systemReserved: { memory: `${Number.parseInt(capacity.memory, 10) - 700 * 1024}Ki`, cpu: "100m" },
      kubeReserved: { memory: "0.1Gi", cpu: "100m", "ephemeral-storage": "1M" },
      reservedSystemCPUs: "0",
      evictionHard: { "memory.available": "1Mi", "nodefs.available": "1.1%" },
    };
    const asked = await restock(cluster.kubeconfig, ["preflight", NODE, "--kubelet-config=-", "-o", "json"], {
      input: JSON.stringify({ apiVersion: "kubelet.config.k8s.io/v1beta1", kind: "KubeletConfiguration", ...config }),
    });
    const [{ pods, allocatable }] = JSON.parse(asked.stdout).nodes;
    assert.deepEqual(
      [
        asked.code,
        (await admin("preflight", NODE)).code,
        ...pods.map((pod) => `${pod.name} ${pod.reason} ${pod.certainty}`),
      ],
      [1, 0, "big OutOfmemory certain", "extra OutOfpods certain"],
    );

    await machine.stopKubelet();
    await machine.startKubelet({
      config,
      ...(await admittingOnce(t, machine, ({ status }) => status.allocatable.pods === "3")),
    });
    for (const { name, reason } of pods) await machine.fateBecomes(name, reason);
    assert.deepEqual(
      machine.denied().filter((name) => name !== "exited"),
      ["big", "extra"],
    );
    assert.deepEqual(
      allocatable.map(({ name }) => name),
      ["cpu", "memory", "ephemeral-storage", "pods"],
    );
    const configz = await cluster.mustKubectl(["get", "--raw", `/api/v1/nodes/${NODE}/proxy/configz`]);
    await succeeds(async () => {
      const again = await restock(cluster.kubeconfig, ["preflight", NODE, "--kubelet-config=-"], { input: configz });
      assert.match(again.stderr, /^Allocatable on node-1 stays as it is/);
    });
    for (const name of ["big", "small", "extra"]) await fleet.deletePod(name);
  });

  test("straight after a restart kubectl wait passes on the old values, and restock wait does not", async (t) => {
    await fleet.valueBecomes(NODE, GPU, "2/2");
    await machine.stopKubelet();
    plugin.holdBack();
    const wait = launch(t, "restock", ["wait", NODE]);
    for (const condition of ["condition=Ready", "jsonpath={.status.allocatable.example\\.com/gpu}=2"])
      await cluster.mustKubectl(["wait", `node/${NODE}`, `--for=${condition}`]);
    await wait.says(/0 of 2 Lease renewals seen/);
    await machine.startKubelet();
    await wait.says(/example.com\/gpu is \d\/0/);
    plugin.release();
    assert.match(
      await wait.succeeds(),
      /node-1 is ready: example.com\/gpu 2\/2\n.*the earlier count of \S+ is unknown/,
    );
    await machine.assertUnharmed(await runningPod());
  });

  test("recover clears what a power cut leaves, but no bare pod and none that failed by itself", async () => {
    const replica = await runningPod();
    await machine.runPod("bare", { requests: { [GPU]: 1 } });
    await machine.powerOff();
    await machine.startKubelet();
    for (const name of [replica, "bare"]) await machine.fateBecomes(name, "UnexpectedAdmissionError");
    await runningPod();
    const { code, stdout } = await admin("recover", "--yes");
    assert.equal(code, 1);
    for (const row of [`${replica} +deleted`, "bare +left", "exited +left"]) assert.match(stdout, new RegExp(row));
    await becomes(async () => (await serving()).length, 1);
    for (const name of ["bare", "exited"]) await fleet.deletePod(name);
  });

  test("the page's script drains a node whose pod a reboot would cost, and waits for its gate", async (t) => {
    await cluster.installCrd();
    await fleet.addPolicy("gpu", { devicePlugins: [{ name: GPU, daemonSet: "default/plugin" }], gate: {} });
    await operatorFor(t, cluster);
    await fleet.conditionBecomes(NODE, "ExtendedResourcesReady", "True");
    const script = await rebootByScript(t);
    await machine.startKubelet();
    await script.says(/default\/plugin-.*the gate \S+ is closed/);
    plugin.release();
    const output = await script.succeeds();
    assert.ok(output.includes(/^0 of 1 node safe.*$/m.exec(PAGE)[0]), output);
    assert.match(output, /node-1 drained.*node-1 is ready: example.com\/gpu 2\/2\n.*uncordoned.*Nothing to recover/s);
    assert.deepEqual([await machine.starts(await runningPod()), machine.denied()], [[true], []]);
  });

  test("under the stand-in it drains nothing with --strict=false, and waits until the held pod runs again", async (t) => {
    await operatorFor(t, cluster);
    const kept = await runningPod();
    await standInFor(t, machine, { resources: [GPU], asUnit: true });
    await reportOn(machine);
    assert.equal(
      (await admin("preflight", NODE, "--event=reboot", `--kubelet-config=${file("kubelet.json")}`)).code,
      1,
    );
    const script = await rebootByScript(t, "--strict=false");
    const standIn = await standInFor(t, machine, { resources: [GPU], asUnit: true });
    await machine.startKubelet(await admittingOnceListed(t, machine, standIn));
    await script.says(new RegExp(`${kept} is held`));
    plugin.release();
    const output = await script.succeeds();
    assert.match(output, /possible .*lives if the stand-in wins.*node-1 is ready: example.com\/gpu 2\/2/s);
    assert.doesNotMatch(output, /drained/);
    assert.ok((await fleet.pod(kept)).status.containerStatuses[0].state.running);
    assert.deepEqual([await runningPod(), machine.denied(), await fleet.gated(NODE)], [kept, [], false]);

    // A kept pod's container has restarted, which the kubelets without kubernetes#135485 may hold against it.
    const { stdout } = await admin("preflight", NODE);
    assert.equal(stdout.includes(kept), !rulesOf(lane.version).sparesRestartedContainers, stdout);
    for (const { message } of await fleet.events(NODE, "ResourceStripped")) assert.doesNotMatch(message, /: 1\/\d ->/);
  });

  test("its count opens no gate and ends no wait, though it sends no report and the plugin's count is the same", async (t) => {
    await operatorFor(t, cluster);
    // The last kubelet reached the API server through its test's proxy.
    await machine.restartKubelet();
    await fleet.valueBecomes(NODE, GPU, "2/2");
    await machine.runPod("second", { requests: { [GPU]: 1 } });
    const { bootID } = (await fleet.node(NODE)).status.nodeInfo;
    plugin.holdBack();
    await machine.powerOff();
    const script = launch(t, "restock", ["wait", NODE, `--old-boot-id=${bootID}`]);
    const standIn = await standInFor(t, machine, { resources: [GPU], kubeconfig: null });
    let isAdmitting = false;
    const settings = await admittingOnce(t, machine, () => isAdmitting, { timeoutMs: 90_000 });
    async function duringTurn() {
      await script.says(/the stand-in is answering/);
      assert.deepEqual([await fleet.value(NODE, GPU), await fleet.gated(NODE)], ["2/2", true]);
    }
    await Promise.all([machine.startKubelet(settings), duringTurn().finally(() => (isAdmitting = true))]);
    await standIn.logged("left");
    plugin.release();
    assert.match(await script.succeeds(), /node-1 is ready: example.com\/gpu 2\/2/);
    assert.deepEqual([machine.denied(), await fleet.gated(NODE)], [[], false]);
  });

  test("a marker that a reimage has left behind keeps the node waiting for two minutes, and no longer", async (t) => {
    await api.delete(`${DEPLOYMENTS}/serving`);
    await fleet.deletePod("second");
    const operator = await operatorFor(t, cluster, { clockShiftSeconds: 0 });
    await machine.reimage();
    await fleet.valueBecomes(NODE, STAND_IN, "1/1");
    await eventually(async () => /the stand-in is answering/.test((await fleet.condition(NODE)).message));
    for (const minute of ["1", "2"]) {
      await operator.passMinute();
      await fleet.label(NODE, { minute });
    }
    await fleet.valueBecomes(NODE, STAND_IN, "0/0");
    await fleet.conditionBecomes(NODE, "ExtendedResourcesReady", "True");
  });
}

// In a suite, the hooks run before the machine stops.
await withMachine({ crd: false }, (machine) => describe("patch night", () => night(machine)));
