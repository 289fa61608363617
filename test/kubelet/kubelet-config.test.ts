// What preflight says of a kubelet's configuration, held to what the real kubelet does with it.
import assert from "node:assert/strict";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { ownedBy } from "../../harness/objects.ts";
import { restock } from "../../harness/operator.ts";
import { hasExited } from "../../harness/processes.ts";
import { eventually } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

const ENFORCING = { cgroupsPerQOS: true };
const STATIC = { cpuManagerPolicy: "static", kubeReserved: { cpu: "100m" } };

/** Each with what preflight says, and what the kubelet does as it exits. */
const REFUSED = [
  [{ apiVersion: "kubelet.config.k8s.io/v1" }, /apiVersion must be/, /no kind .*KubeletConfiguration/],
  [
    { shutdownGracePeriod: "30s", shutdownGracePeriodCriticalPods: "1m" },
    /longer than/,
    /must be <= shutdownGracePeriod/,
  ],
  [{ shutdownGracePeriodCriticalPods: "10s" }, /longer than/, /must be <= shutdownGracePeriod/],
  [{ shutdownGracePeriod: "500ms" }, /at least 1s/, /either zero or otherwise >= 1 sec/],
  [
    { shutdownGracePeriod: "30s", shutdownGracePeriodByPodPriority: [{ priority: 0 }] },
    /cannot both/,
    /Cannot specify both/,
  ],
  [
    { ...ENFORCING, enforceNodeAllocatable: ["system-reserved"] },
    /needs systemReservedCgroup/,
    /systemReservedCgroup .*must be specified/,
  ],
  [
    { ...ENFORCING, enforceNodeAllocatable: ["kube-reserved"] },
    /needs kubeReservedCgroup/,
    /kubeReservedCgroup .*must be specified/,
  ],
  [{ ...ENFORCING, enforceNodeAllocatable: ["none", "pods"] }, /none beside/, /may not contain additional/],
  [{ reservedSystemCPUs: "0", kubeReservedCgroup: "/k" }, /does not go with/, /can't use reservedSystemCPUs/],
  [{ cpuManagerPolicy: "static" }, /static needs CPU/, /static policy requires|unable to determine reserved CPU/],
  [{ cpuManagerPolicy: "Static" }, /must be one of none, static/, /unknown policy/],
  [
    { memoryManagerPolicy: "Static" },
    /needs reservedMemory/,
    /total amount .* of type|should specify the system reserved/,
  ],
  [{ memoryManagerPolicy: "static" }, /must be one of None/, /unknown policy/],
  [
    { evictionSoft: { "memory.available": "1Mi" } },
    /evictionSoft has memory.available/,
    /grace period must be specified/,
  ],
  [{ imageGCHighThresholdPercent: 80 }, /\(80\) must be below/, /must be less than imageGCHigh/],
  [{ imageGCHighThresholdPercent: 101 }, /from 0 to 100/, /between 0 and 100/],
  [{ maxParallelImagePulls: 0 }, /at least 1/, /must be a positive number/],
  [{ maxParallelImagePulls: 5, serializeImagePulls: true }, /needs serializeImagePulls/, /cannot be larger than 1/],
  [{ containerLogMaxFiles: 1 }, /at least 2/, /must be (greater than|>) 1/],
  [{ topologyManagerPolicy: "single-numa" }, /topologyManagerPolicy must be/, /topologyManagerPolicy .*must be one of/],
  [{ topologyManagerScope: "Pod" }, /topologyManagerScope must be/, /topologyManagerScope .*must be one of/],
  [{ memorySwap: { swapBehavior: "UnlimitedSwap" } }, /swapBehavior must be/, /swapBehavior .*must be one of/],
  [{ hairpinMode: "veth" }, /hairpinMode must be/, /hairpinMode/],
  [{ systemReserved: { memory: "1Pi" } }, /it would reserve/, /reservation of .* but capacity/],
];

await withMachine({ crd: false }, (machine) => {
  const { cluster } = machine;
  const file = join(cluster.folder, "next.json");
  const ask = async (...args) =>
    JSON.parse((await restock(cluster.kubeconfig, ["preflight", NODE, "-o", "json", ...args])).stdout).nodes[0];
  const askOf = (config, ...args) => {
    writeFileSync(file, JSON.stringify(machine.configWith(config)));
    return ask("--kubelet-config", file, ...args);
  };
  async function assertExits(config, words) {
    const kubelet = machine.spawnKubelet({ config });
    await eventually(() => hasExited(kubelet));
    assert.match(readFileSync(machine.kubeletLog, "utf8").replace(/.* FLAG: .*\n/g, ""), words);
  }

  test("a configuration for which preflight says wontStart makes the kubelet exit, for the same reason", async (t) => {
    await machine.reset();
    assert.equal((await askOf({})).wontStart, null);
    await machine.stopKubelet();
    for (const [config, ours, its] of REFUSED)
      await t.test(JSON.stringify(config), async () => {
        const [{ wontStart, verdict }] = await Promise.all([askOf(config), assertExits(config, its)]);
        assert.match(`${verdict} ${wontStart}`, new RegExp(`^unsafe .*${ours.source}`));
      });
  });

  const memory = { memoryManagerPolicy: "Static", reservedMemory: [{ numaNode: 0, limits: { memory: "1Mi" } }] };
  for (const [manager, config] of Object.entries({ cpu: STATIC, memory }))
    test(`a change of the ${manager} manager's policy, either way, stops the kubelet until its state file is deleted`, async () => {
      await machine.stopKubelet();
      await machine.startKubelet();
      for (const next of [config, {}]) {
        assert.match((await askOf(next)).wontStart, new RegExp(`delete ${manager}_manager_state`));
        assert.equal((await askOf(next, "--event=reimage")).wontStart, null);
        await machine.stopKubelet();
        await assertExits(next, /could not restore state from checkpoint/);
        rmSync(`/var/lib/kubelet/${manager}_manager_state`);
        await machine.startKubelet({ config: next });
      }
    });

  test("a sysctl that is dropped costs the pod that preflight names, and a drop-in counts as it does for the kubelet", async () => {
    await machine.stopKubelet();
    await machine.startKubelet({ config: { allowedUnsafeSysctls: ["kernel.msg*"] } });
    const setting = (name) => ({ securityContext: { sysctls: [{ name, value: "1" }] } });
    for (const [pod, name] of Object.entries({ tuned: "kernel.msgmni", safe: "kernel.shm_rmid_forced" })) {
      await machine.addPod(pod, { nodeName: NODE, ...setting(name) });
      await eventually(async () => (await machine.fleet.pod(pod)).status.startTime);
    }
    assert.deepEqual((await askOf({ allowedUnsafeSysctls: ["kernel.msg*"] })).pods, []);
    const folder = join(cluster.folder, "drop-ins");
    mkdirSync(folder);
    const { apiVersion, kind } = machine.configWith({});
    writeFileSync(join(folder, "10-pods.conf"), JSON.stringify({ apiVersion, kind, maxPods: 2 }));
    const { pods, allocatable } = await askOf({ maxPods: 50 }, "--kubelet-config", folder);
    assert.deepEqual(
      pods.map(({ name, reason }) => `${name} ${reason}`),
      ["tuned SysctlForbidden"],
    );

    await machine.stopKubelet();
    // The merge drops an empty list, so the machine's own setting would turn into the default.
    const flags = [`--config-dir=${folder}`, "--enforce-node-allocatable="];
    await machine.startKubelet({ config: { maxPods: 50 }, flags });
    await machine.fateBecomes("tuned", "SysctlForbidden");
    assert.notEqual((await machine.fleet.pod("safe")).status.phase, "Failed");
    await machine.fleet.valueBecomes(NODE, "pods", `2/${allocatable.find(({ name }) => name === "pods").to}`);
  });

  test("with no file, a graceful shutdown is read from the kubelet, and is not ruled out if that fails", async () => {
    await machine.reset({ config: { shutdownGracePeriod: "30s" } });
    await machine.runPod("bare");
    await machine.runPod("owned", { metadata: ownedBy("Thing", "t", "example.com/v1") });
    const named = async (...args) =>
      (await ask("--event=reboot", ...args)).pods.map(({ name, reason }) => `${name} ${reason}`).sort();
    assert.deepEqual(await named(), ["bare Terminated", "owned Terminated"]);
    await machine.stopKubelet();
    assert.deepEqual(await named(), ["bare Terminated"]);
    await machine.startKubelet();
    assert.deepEqual([await named(), await named("--downtime=299")], [["bare TaintManagerEviction"], []]);
  });
});
