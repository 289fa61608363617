// A whole one-node cluster: the control plane, a scheduler, a controller manager, containerd and a kubelet.
import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, statfsSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { ignore, NODES, PODS, POLICIES } from "../api.ts";
import { startControlPlane } from "../control-plane.ts";
import { fleetOf } from "../fleet.ts";
import { kubeletFlagsFor, lane } from "../lanes.ts";
import { conditionIn, podObject } from "../objects.ts";
import { hasExited, must, start, stop, stopAll } from "../processes.ts";
import { kubernetes } from "../tools.ts";
import { becomes, eventually } from "../wait.ts";
import { PLUGIN_FOLDER, stopDevicePlugins } from "./device-plugin.ts";
import { isolate, NODE_IP, NODE_NAME, SERVICE_IP } from "./isolation.ts";
import { crashedBeforePlugins, endOfLog, PANIC } from "./log.ts";
import { startRuntime } from "./runtime.ts";
import { stopStandIns } from "./stand-in.ts";

/** The machine's own tmpfs, which holds the kubelet's folder. */
const DISK = "/var/lib";
const FEW_INODES = 50_000;

/** Settings for the kubelet's soft thresholds. Their grace is so long that it reports pressure, but never evicts for it. */
export const softThresholds = (evictionSoft) => ({
  evictionSoft,
  evictionSoftGracePeriod: Object.fromEntries(Object.keys(evictionSoft).map((signal) => [signal, "24h"])),
});

const KUBELET_CONFIG = {
  apiVersion: "kubelet.config.k8s.io/v1beta1",
  kind: "KubeletConfiguration",
  // The cgroups are read-only here.
  cgroupsPerQOS: false,
  enforceNodeAllocatable: [],
  oomScoreAdj: 0,
  failSwapOn: false,
  makeIPTablesUtilChains: false,
  resolvConf: "",
  imageGCHighThresholdPercent: 100,
  // For /configz: the API server has no certificate to show the kubelet.
  authentication: { anonymous: { enabled: true } },
  authorization: { mode: "AlwaysAllow" },
  evictionHard: { "memory.available": "1Mi" },
  ...softThresholds({ "nodefs.inodesFree": String(FEW_INODES) }),
  evictionPressureTransitionPeriod: "1s",
  // A tenth of the usual periods or so, to keep the tests short. The race at boot does not depend on them.
  nodeStatusUpdateFrequency: "1s",
  nodeStatusReportFrequency: "5m",
  nodeLeaseDurationSeconds: 8,
};

/** Before 1.31 the kubelet logs no refusal, only the Event of it. */
const DENIAL = lane.atLeast("1.31")
  ? /"Pod admission denied".* pod="[^/]+\/([^"]+)"/g
  : /"Event occurred" object="[^/]+\/([^"]+)".* reason="(?:OutOf.+?|NodeAffinity|NodePorts|TaintToleration|Evicted|\w+AdmissionError)"/g;

/** What kube-proxy would do for the `kubernetes` Service. */
function forwardServiceAddress(port) {
  const server = createServer((client) => {
    const upstream = connect(port, "127.0.0.1");
    for (const socket of [client, upstream])
      socket.unref().on("error", () => [client, upstream].map((each) => each.destroy()));
    client.pipe(upstream).pipe(client);
  });
  server.listen(443, SERVICE_IP).unref();
}

/**
 * All of a cluster but its node, in private namespaces. `graceSeconds` is how long a silent node stays Ready. `gates` are
 * turned on in the control plane.
 */
export async function startIsolatedCluster({ graceSeconds = 600, controllers = "*", gates = [], ...options } = {}) {
  const { folder, newBootId } = isolate();
  const gateFlags = gates.flatMap((gate) => kubeletFlagsFor(gate));
  // There is no DNS for the node's name.
  const flags = ["--kubelet-preferred-address-types=InternalIP", ...(options.flags ?? []), ...gateFlags];
  const cluster = await startControlPlane({ ...options, folder, flags });
  const component = (name, ...flags) =>
    start(
      kubernetes(name),
      [
        `--kubeconfig=${cluster.kubeconfig}`,
        "--leader-elect=false",
        "--secure-port=0",
        ...lane.flags,
        ...gateFlags,
        ...flags,
      ],
      { log: join(folder, `${name}.log`) },
    );
  component("kube-scheduler");
  component(
    "kube-controller-manager",
    `--controllers=${controllers}`,
    `--root-ca-file=${cluster.caFile}`,
    `--service-account-private-key-file=${cluster.signingKey}`,
    `--node-monitor-grace-period=${graceSeconds}s`,
    "--node-monitor-period=1s",
  );
  return { cluster, newBootId };
}

export async function startMachine(options = {}) {
  const { cluster, newBootId } = await startIsolatedCluster(options);
  const { api, folder } = cluster;
  const fleet = fleetOf(cluster);
  forwardServiceAddress(cluster.port);
  const runtime = await startRuntime(folder);
  const kubeconfig = cluster.kubeconfigFor(`system:node:${NODE_NAME}`);
  const kubelets = [];
  const panics = new EventEmitter();
  const allInodes = statfsSync(DISK).files;

  const machine = {
    cluster,
    api,
    fleet,
    runtime,
    kubeletLog: join(folder, "kubelet.log"),
    /** Gives the first line of its stack dump, if a kubelet ever dies of its own bug. */
    panicked: once(panics, "panic").then(([line]) => line),

    configWith: (config) => ({ ...KUBELET_CONFIG, ...config }),
    /** Gives the kubelet's process, and waits for nothing. */
    spawnKubelet({ flags = [], config = {}, programName = "kubelet" } = {}) {
      writeFileSync(join(folder, "kubelet.json"), JSON.stringify(machine.configWith(config)));
      writeFileSync(machine.kubeletLog, "");
      const args = [
        `--config=${join(folder, "kubelet.json")}`,
        `--kubeconfig=${kubeconfig}`,
        `--node-ip=${NODE_IP}`,
        "--v=2",
        "--vmodule=event=3",
        ...lane.flags,
        ...lane.kubeletFlags,
        ...flags,
      ];
      kubelets.push(
        start(kubernetes("kubelet"), args, { env: runtime.env, log: machine.kubeletLog, argv0: programName }),
      );
      kubelets.at(-1).once("exit", (code) => {
        const [panic] = (code && PANIC.exec(readFileSync(machine.kubeletLog, "utf8"))) || [];
        if (panic) panics.emit("panic", panic);
      });
      return kubelets.at(-1);
    },
    /** Returns once this kubelet has registered and been handed its pods. */
    async startKubelet({ timeoutMs = 60_000, ...settings } = {}) {
      let kubelet = machine.spawnKubelet(settings);
      const hasItsPods = () => {
        const log = readFileSync(machine.kubeletLog, "utf8");
        if (hasExited(kubelet) && crashedBeforePlugins(log)) {
          console.warn(`The kubelet crashed as it started, and is started again. ${endOfLog(machine)}`);
          kubelet = machine.spawnKubelet(settings);
        }
        return /"SyncLoop ADD" source="api"/.test(log);
      };
      await eventually(hasItsPods, { timeoutMs, everyMs: 100 });
      await eventually(async () => conditionIn(await fleet.node(NODE_NAME), "Ready").status === "True");
    },
    stopKubelet: () => Promise.all(kubelets.splice(0).map((kubelet) => stop(kubelet, "SIGTERM"))),

    /** Also waits until the new kubelet has admitted every older pod, which it shows by running a newer one. */
    async restartKubelet(settings = {}) {
      await machine.stopKubelet();
      await machine.startKubelet(settings);
      await machine.runPod("canary", { tolerations: [{ operator: "Exists" }] });
      await fleet.deletePod("canary");
    },

    /** Everything stops, and the next start is a new boot. With `wipe`, the kubelet's record of devices is lost too. */
    async powerOff({ wipe = false } = {}) {
      await machine.stopKubelet();
      stopDevicePlugins();
      await stopStandIns();
      await runtime.killContainers();
      if (wipe) rmSync(PLUGIN_FOLDER, { recursive: true, force: true });
      newBootId();
    },
    async reimage(settings = {}) {
      await machine.powerOff({ wipe: true });
      // A kubelet that finds this folder empty zeroes the old values itself. As a rule its own socket is there first.
      mkdirSync(PLUGIN_FOLDER, { recursive: true });
      writeFileSync(join(PLUGIN_FOLDER, "not-empty"), "");
      await machine.startKubelet(settings);
    },

    /** Leaves the disk short of inodes, or ends that. A running kubelet looks every 10 s, and a starting one at once. */
    async setDiskPressure(isOn) {
      const { files, ffree } = statfsSync(DISK);
      const inodes = isOn ? files - ffree + FEW_INODES / 2 : allInodes;
      await must("mount", ["-o", `remount,nr_inodes=${inodes}`, DISK], { env: runtime.env });
    },
    diskPressureBecomes: (status) =>
      becomes(async () => (await fleet.condition(NODE_NAME, "DiskPressure")).status, status, { timeoutMs: 60_000 }),

    /** Starts over with no pod, no policy and a new Node. */
    async reset(settings = {}) {
      await api.delete(`${PODS}?gracePeriodSeconds=0`);
      await api.delete(POLICIES).catch(ignore(404));
      await machine.powerOff({ wipe: true });
      await machine.setDiskPressure(false);
      await api.delete(`${NODES}/${NODE_NAME}`).catch(ignore(404));
      await machine.startKubelet({ ...settings, flags: ["--node-labels=pool=gpu", ...(settings.flags ?? [])] });
    },

    addPod: (name, spec = {}) => api.create(PODS, podObject(name, { hostNetwork: true, ...spec })),
    async runPod(name, spec = {}) {
      await machine.addPod(name, { nodeName: NODE_NAME, ...spec });
      await machine.fateBecomes(name, "Running");
    },

    /** The pod's phase or, if it has failed for a reason, that reason. */
    async fate(name) {
      const { phase, reason } = (await fleet.pod(name)).status;
      return (phase === "Failed" && reason) || phase;
    },
    fateBecomes: (name, expected) => becomes(() => machine.fate(name), expected, { timeoutMs: 90_000, everyMs: 100 }),

    /** For each start of the pod's container, whether it had a device. */
    async starts(name) {
      const logs = `/var/log/pods/default_${name}_${(await fleet.pod(name)).metadata.uid}/main`;
      const outputs = (existsSync(logs) ? readdirSync(logs) : [])
        .sort()
        .map((file) => readFileSync(join(logs, file), "utf8"));
      return outputs.filter((text) => text.includes("device=")).map((text) => text.includes("device=yes"));
    },

    /** Waits for a held pod's container to start, and gives its starts. An edit makes the kubelet try it at once. */
    startsSoon: (name, earlierStarts = 0) =>
      eventually(
        async () => {
          await api.patch(`${PODS}/${name}`, { metadata: { annotations: { nudge: String(performance.now()) } } });
          const starts = (await machine.starts(name)).slice(earlierStarts);
          return starts.length > 0 && starts;
        },
        { timeoutMs: 90_000, everyMs: 250 },
      ),

    /** Waits until the pod's status lists its container's device, which takes `ResourceHealthStatus`. */
    deviceIsListed: (name) =>
      eventually(async () => (await fleet.pod(name)).status.containerStatuses[0].allocatedResourcesStatus.length > 0),

    /** The names of the pods that the running kubelet has refused. */
    denied: () => [...readFileSync(machine.kubeletLog, "utf8").matchAll(DENIAL)].map(([, name]) => name),

    /** Fails unless the running kubelet has refused no pod, and this one is in its first run. */
    async assertUnharmed(name) {
      assert.deepEqual(machine.denied(), []);
      const { phase, containerStatuses } = (await fleet.pod(name)).status;
      assert.deepEqual([phase, containerStatuses[0].restartCount], ["Running", 0]);
    },

    async stop() {
      await cluster.stop();
      await stopAll();
    },
  };
  return machine;
}
