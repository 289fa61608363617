import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { startDevicePlugin } from "../../harness/kubelet/device-plugin.ts";
import { admittingOnce, admittingOnceStripped } from "../../harness/kubelet/hold.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { softThresholds } from "../../harness/kubelet/machine.ts";
import { nextSecond, PREDICTION_MACHINE, predictAndRestart, shrinkNode } from "../../harness/kubelet/prediction.ts";
import { canTest, lane, offers } from "../../harness/lanes.ts";
import { container, DONGLE, GPU, requiring, values } from "../../harness/objects.ts";
import { restock } from "../../harness/operator.ts";
import { becomes } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

const MAINTENANCE = { key: "maintenance", value: "soon", effect: "NoExecute" };
const tolerations = [{ key: "maintenance", operator: "Exists" }];
const term = (key, operator, ...values) => ({
  matchExpressions: [{ key, operator, ...(values.length > 0 && { values }) }],
});
const affinity = (...terms) => ({ affinity: requiring(...terms) });
const nodeNamed = (operator, name) => ({ matchFields: [{ key: "metadata.name", operator, values: [name] }] });
const port = (hostPort, more = {}) => ({
  containers: [container("main", {}, { ports: [{ containerPort: hostPort, hostPort, ...more }] })],
});
const sidecar = (requests, more = {}) => container("sidecar", requests, { restartPolicy: "Always", ...more });
const init = (requests) => container("init", requests, { command: ["/bin/busybox", "true"] });

const DELETED = "example.com/deleted";
const ABSENT_IN_INIT = lane.atLeast("1.31") ? undefined : `OutOf${DELETED}`;
const SIDECAR_PORT = lane.atLeast("1.33.6") ? "NodePorts" : undefined;

const LABELS_BEFORE = { region: "r0", hpc: "true", tier: "5", zone: "a" };
const LABELS_AFTER = { region: "rx", hpc: null, tier: "2", spot: "true" };

/** Name, spec, and the reason it is refused for, if it is. Each inner list is created in a later second. */
const RUNNING = [
  [
    ["plain", {}],
    ["selects-changed", { nodeSelector: { region: "r0" }, requests: { cpu: "400m" } }, "NodeAffinity"],
    ["selects-kept", { nodeSelector: { zone: "a" } }],
    ["in-removed", affinity(term("hpc", "In", "true")), "NodeAffinity"],
    ["in-either", affinity(term("region", "In", "r0", "rx"))],
    ["not-in", affinity(term("region", "NotIn", "rx")), "NodeAffinity"],
    ["not-in-absent", affinity(term("hpc", "NotIn", "false"))],
    ["exists", affinity(term("hpc", "Exists")), "NodeAffinity"],
    ["does-not-exist", affinity(term("spot", "DoesNotExist")), "NodeAffinity"],
    ["greater", affinity(term("tier", "Gt", "2")), "NodeAffinity"],
    ["less", affinity(term("tier", "Lt", "6"))],
    ["second-term", affinity(term("hpc", "Exists"), term("zone", "In", "a"))],
    ["own-name", affinity(nodeNamed("In", NODE))],
    [
      "only-prefers",
      {
        affinity: {
          nodeAffinity: {
            preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 1, preference: term("hpc", "Exists") }],
          },
        },
      },
    ],
    ["intolerant", { tolerations: [] }, "TaintToleration"],
    ["wrong-value", { tolerations: [{ key: "maintenance", value: "later" }] }, "TaintToleration"],
    ["tolerates-all", { tolerations: [{ operator: "Exists" }] }],
    ["port-holder", port(9000)],
    ["sidecar-port-holder", { initContainers: [sidecar({}, { ports: [{ containerPort: 9001, hostPort: 9001 }] })] }],
    ["holds-gpu", { requests: { [GPU]: 1 } }],
    ["holds-deleted", { requests: { [DELETED]: 1 } }],
    ["init-held-deleted", { initContainers: [init({ [DELETED]: 1 })] }, ABSENT_IN_INIT],
    ["sidecar-holds-deleted", { initContainers: [sidecar({ [DELETED]: 1 })] }, ABSENT_IN_INIT],
    ["old-dongle", { requests: { [DONGLE]: 2 } }],
    ["old-memory", { requests: { memory: "400Mi" } }],
  ],
  [
    ["takes-freed-cpu", { requests: { cpu: "400m" } }],
    ["new-dongle", { requests: { [DONGLE]: 2 } }, `OutOf${DONGLE}`],
    [
      "big-init",
      { requests: { memory: "50Mi" }, initContainers: [sidecar({ memory: "100Mi" }), init({ memory: "150Mi" })] },
      "OutOfmemory",
    ],
    // 1.30 may first report its storage with nothing reserved, so there a race decides this pod's fate.
    ...(lane.atLeast("1.31")
      ? [["storage", { requests: { "ephemeral-storage": "200Mi" } }, "OutOfephemeral-storage"]]
      : []),
  ],
  [
    ["last-dongle", { requests: { [DONGLE]: 1 } }],
    ["cpu-with-sidecar", { requests: { cpu: "60m" }, initContainers: [sidecar({ cpu: "60m" })] }, "OutOfcpu"],
    ["small-init", { requests: { memory: "150Mi" }, initContainers: [init({ memory: "150Mi" })] }],
  ],
];

/** These could never have started, so they are bound while the kubelet is away. */
const BOUND = [
  [
    ["port-taken", port(9000), "NodePorts"],
    ["port-on-one-address", port(9000, { hostIP: "127.0.0.1" }), "NodePorts"],
    [
      "port-in-sidecar",
      { initContainers: [sidecar({}, { ports: [{ containerPort: 9000, hostPort: 9000 }] })] },
      SIDECAR_PORT,
    ],
    ["port-taken-by-sidecar", port(9001), SIDECAR_PORT],
    ["port-udp", port(9000, { protocol: "UDP" })],
    ["other-name", affinity(nodeNamed("NotIn", NODE)), "NodeAffinity"],
    ["not-a-number", affinity(term("zone", "Gt", "0")), "NodeAffinity"],
    ["huge-pages", { requests: { "hugepages-2Mi": "64Gi", memory: "1Mi" } }, "OutOfhugepages-2Mi"],
    ["huge-storage", { requests: { "ephemeral-storage": "1Pi" } }, "OutOfephemeral-storage"],
    ["overhead", { runtimeClassName: "heavy" }, "OutOfcpu"],
    ["pod-level", { resources: { requests: { cpu: "200m" } }, containers: [container("main")] }, "OutOfcpu"],
  ].filter(([name]) => name !== "pod-level" || offers("PodLevelResources")),
  [["takes-last-place", {}]],
  [["one-too-many", {}, "OutOfpods"]],
];

await withMachine(PREDICTION_MACHINE, (machine) => {
  const { cluster, api, fleet } = machine;

  async function addAll(seconds) {
    for (const pods of seconds) {
      await nextSecond();
      await Promise.all(pods.map(([name, spec]) => machine.addPod(name, { nodeName: NODE, tolerations, ...spec })));
    }
  }

  /** The exit code, and each finding as `name reason certainty`. */
  async function ask(...flags) {
    const { code, stdout } = await restock(cluster.kubeconfig, ["preflight", NODE, "-o=json", ...flags]);
    const { pods } = JSON.parse(stdout).nodes[0];
    return [code, ...pods.map(({ name, reason, certainty }) => `${name} ${reason} ${certainty}`).sort()];
  }

  const runAll = (pods) => Promise.all(Object.entries(pods).map(([name, spec]) => machine.runPod(name, spec)));

  /** Starts the stopped kubelet, and expects it to refuse the pods that preflight names, which are to be these. */
  async function assertEvicts(t, names, config = {}) {
    const hasMeasured = () => readFileSync(machine.kubeletLog, "utf8").includes("eviction criteria not yet met");
    // It cannot measure without its Node, so it is its pods that are kept from it.
    const settings = { ...(await admittingOnce(t, machine, hasMeasured, { list: "/api/v1/pods" })), config };
    const { code, predicted, refused } = await predictAndRestart(machine, settings);
    await fleet.deletePod("last");
    assert.deepEqual(refused, new Map(names.map((name) => [name, "Evicted"])));
    assert.deepEqual([code, new Map([...predicted].map(([name, { reason }]) => [name, reason]))], [1, refused]);
  }

  test("preflight names exactly the pods that a restarted kubelet refuses, with the kubelet's own reasons", async (t) => {
    canTest(t, "PodLevelResources");
    await machine.reset();
    await api.create("/apis/node.k8s.io/v1/runtimeclasses", {
      metadata: { name: "heavy" },
      handler: "runc",
      overhead: { podFixed: { cpu: "200m" } },
    });
    await fleet.label(NODE, LABELS_BEFORE);
    await fleet.someoneWrites(NODE, values({ [DONGLE]: 5, [DELETED]: 3 }));
    await startDevicePlugin(GPU, 1);
    await fleet.valueBecomes(NODE, GPU, "1/1");
    await machine.addPod("finished", {
      nodeName: NODE,
      restartPolicy: "Never",
      containers: [init({ cpu: "450m" })],
      nodeSelector: { hpc: "true" },
    });
    await machine.fateBecomes("finished", "Succeeded");
    await addAll(RUNNING);
    for (const [name] of RUNNING.flat()) await machine.fateBecomes(name, "Running");
    assert.equal((await restock(cluster.kubeconfig, ["preflight", NODE])).code, 0);

    await machine.stopKubelet();
    await addAll(BOUND);
    await fleet.label(NODE, LABELS_AFTER);
    await fleet.taint(NODE, MAINTENANCE);
    await fleet.someoneWrites(NODE, values({ [DELETED]: null }));
    const all = [...RUNNING, ...BOUND].flat();
    const doomed = new Map(all.filter(([, , reason]) => reason).map(([name, , reason]) => [name, reason]));
    const settings = await shrinkNode(machine, {
      cpuMilli: 500,
      memoryMi: 600,
      storageMi: 100,
      pods: all.length - doomed.size,
      dongles: 3,
    });

    const { code, predicted, refused } = await predictAndRestart(machine, settings);
    assert.deepEqual(refused, doomed);
    assert.deepEqual(new Map([...predicted].map(([name, { reason }]) => [name, reason])), refused);
    assert.deepEqual([...new Set([...predicted.values()].map(({ certainty }) => certainty))], ["certain"]);
    assert.equal(code, 1);
  });

  test("a restart under pressure refuses the running pods that preflight names", async (t) => {
    const ordinary = {
      "best-effort": {},
      burstable: { requests: { cpu: "10m" } },
      tolerant: { tolerations: [{ operator: "Exists" }] },
    };
    await machine.reset();
    await runAll({ ...ordinary, critical: { priorityClassName: "system-cluster-critical" } });
    assert.deepEqual(await ask(), [0]);
    await machine.setDiskPressure(true);
    await machine.diskPressureBecomes("True");
    await machine.stopKubelet();
    await assertEvicts(t, Object.keys(ordinary));

    // The machine cannot be made short of memory or PIDs, so the next kubelet gets a threshold that is always met.
    const stopUnder = async (pressure) => {
      await machine.stopKubelet();
      const status = (kind) => (kind === pressure ? "True" : "False");
      await fleet.kubeletWrites(NODE, {
        conditions: ["Disk", "Memory", "PID"].map((kind) => ({ type: `${kind}Pressure`, status: status(kind) })),
      });
    };
    await Promise.all(Object.keys(ordinary).map(fleet.deletePod));
    await machine.stopKubelet();
    await machine.setDiskPressure(false);
    await machine.startKubelet();
    await runAll(ordinary);
    await stopUnder("Memory");
    await assertEvicts(t, ["best-effort"], softThresholds({ "memory.available": "1Pi" }));
    await stopUnder("PID");
    await assertEvicts(t, ["burstable", "tolerant"], softThresholds({ "pid.available": "1G" }));
    assert.equal(await machine.fate("critical"), "Running");
  });

  test("a pod with restartPolicy Never outlasts a restart, and fails in a reboot and in a reimage", async () => {
    await machine.reset();
    await runAll({ once: { restartPolicy: "Never" }, retried: { restartPolicy: "OnFailure" } });
    assert.deepEqual(await ask(), [0]);
    await machine.restartKubelet();
    await machine.assertUnharmed("once");

    assert.deepEqual(await ask("--event=reboot", "--downtime=60"), [1, "once Failed certain"]);
    await machine.powerOff();
    await machine.startKubelet();
    await machine.fateBecomes("once", "Failed");
    await becomes(async () => (await machine.starts("retried")).length, 2, { timeoutMs: 90_000 });

    await machine.runPod("again", { restartPolicy: "Never" });
    assert.deepEqual(await ask("--event=reimage", "--downtime=60"), [1, "again Failed certain"]);
    await machine.reimage();
    await machine.fateBecomes("again", "Failed");
  });

  test("a pod that needs a label which flips during a restart is named, and dies of it", async () => {
    const SCHEDULABLE = "kubevirt.io/schedulable";
    await machine.reset({ flags: [`--node-labels=${SCHEDULABLE}=true`] });
    await runAll({ vm: { nodeSelector: { [SCHEDULABLE]: "true" } }, plain: {} });
    assert.deepEqual(await ask(), [1, "vm NodeAffinity possible"]);
    await machine.stopKubelet();
    await fleet.label(NODE, { [SCHEDULABLE]: "false" });
    assert.deepEqual((await predictAndRestart(machine, {})).refused, new Map([["vm", "NodeAffinity"]]));
  });

  test("a pod that started before its plugin is lost in a restart, which only a listing of devices foretells", async (t) => {
    await machine.reset();
    await machine.runPod("early", { requests: { [GPU]: 1 } });
    await nextSecond();
    await startDevicePlugin(GPU, 2);
    await fleet.valueBecomes(NODE, GPU, "2/2");
    await machine.runPod("late", { requests: { [GPU]: 1 } });
    if (lane.isOn("ResourceHealthStatus")) {
      await becomes(ask, [1, `early OutOf${GPU} possible`, `late OutOf${GPU} possible`], { timeoutMs: 60_000 });
    } else {
      const { stdout } = await restock(cluster.kubeconfig, ["preflight", NODE, "-o=json"]);
      assert.match(JSON.parse(stdout).unchecked.join(), /a pod that started before its resource had a plugin/);
    }
    await machine.stopKubelet();
    const settings = await admittingOnceStripped(t, machine, GPU);
    assert.deepEqual((await predictAndRestart(machine, settings)).refused, new Map([["early", `OutOf${GPU}`]]));
  });

  test("a pod that holds a plugin's device is lost in a reboot, for the reason that preflight gives", async () => {
    await machine.reset();
    await startDevicePlugin(GPU, 1);
    await fleet.valueBecomes(NODE, GPU, "1/1");
    await machine.runPod("holder", { requests: { [GPU]: 1 } });
    const { stdout } = await restock(cluster.kubeconfig, ["preflight", NODE, "--event=reboot", "-o=json"]);
    await machine.powerOff();
    await machine.startKubelet();
    await machine.fateBecomes("holder", JSON.parse(stdout).nodes[0].pods[0].reason);
  });
});
