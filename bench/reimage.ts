// npm run bench:reimage -- [--reimages=20] [--nodes=5000] [--hogs=3] [--guard] [--refuse-after-reimage]
//                          [--recreate] [--static]                                                    (needs root)
// Reimages a real kubelet's node again and again during mass repairs, and counts the pods that start without a device.
// With --refuse-after-reimage the stand-in is alone, with no controller, policy or guard, and 16 writers patch 16 nodes in
// place of a repair; --hogs=0 leaves those out too. --recreate deletes the Node each time. With --static the pod is a static
// one; if it is admitted and held, the plugin is brought back to see whether it gets its device.

import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ignore } from "../harness/api.ts";
import { setGuard } from "../harness/guard.ts";
import { GUARD_FLAGS } from "../harness/helm.ts";
import { devicePlugin } from "../harness/kubelet/device-plugin.ts";
import { NODE_NAME as NODE } from "../harness/kubelet/isolation.ts";
import { startMachine } from "../harness/kubelet/machine.ts";
import { startStandIn } from "../harness/kubelet/stand-in.ts";
import { GPU, podObject } from "../harness/objects.ts";
import { restock, STAND_IN_BUNDLE } from "../harness/operator.ts";
import { helm, node24 } from "../harness/tools.ts";
import { becomes, eventually, succeeds } from "../harness/wait.ts";
import { REPAIRED, startRestock } from "./contenders.ts";
import { CONTENDER_CORE, pin, SERVER_CORE } from "./cores.ts";
import { addNodes, addPolicy, advertising, FIRST_QUANTITY, POLICY, range } from "./fleet.ts";
import { withBusyLoops, withWriters } from "./load.ts";
import { LONG } from "./measure.ts";
import { readOptions } from "./options.ts";

const options = readOptions({
  reimages: 20,
  nodes: 5000,
  hogs: 3,
  guard: false,
  "refuse-after-reimage": false,
  recreate: false,
  static: false,
});
const { reimages, hogs, guard, "refuse-after-reimage": refuses, recreate, static: isStatic } = options;
if (guard && refuses) throw new Error("--refuse-after-reimage measures the stand-in alone, so leave out --guard");
// The kubelet's namespaces have no network to fetch with.
node24();
if (guard) helm();

const STATIC_PODS = "/var/lib/static-pods";
const KUBELET = { flags: ["--node-labels=pool=gpu"], config: { staticPodPath: STATIC_PODS } };
/** As many requests at once as restock makes in a repair. */
const WRITERS = hogs > 0 ? 16 : 0;

// The node controller would declare the simulated nodes dead.
const controllers = "serviceaccount-controller";
const machine = await startMachine({ audit: false, durable: true, controllers, flags: GUARD_FLAGS });
const { cluster, api, fleet } = machine;
mkdirSync(STATIC_PODS);
await machine.reset(KUBELET);
if (guard) await setGuard(cluster, true);
await addNodes(api, refuses ? WRITERS : options.nodes);
for (const pid of cluster.pids()) pin(pid, SERVER_CORE);
pin(process.pid, CONTENDER_CORE);

async function withController() {
  await addPolicy(api);
  await fleet.addPolicy("gpu", { devicePlugins: [{ name: GPU }] });
  const operator = await startRestock({ cluster });
  await operator.settled();
  return {
    async during(round, boot) {
      await fleet.editPolicy(POLICY, advertising(FIRST_QUANTITY + round + 1));
      await operator.reaches(REPAIRED, operator.count(REPAIRED) + 1);
      return boot();
    },
    remark: async () => `${await operator.metric('workqueue_depth{name="nodes"}')} repairs queued`,
    /** Whether `status` lists the pod and the controller has warned it, within a minute. */
    names: (pod) =>
      eventually(
        async () => {
          const { stdout } = await restock(cluster.kubeconfig, ["status", NODE, "-o", "json"]);
          const isListed = JSON.parse(stdout).nodes[0].podsWithoutDevice.some(({ name }) => name === pod);
          return isListed && (await fleet.events(pod, "StartedWithoutDevice")).length > 0;
        },
        { timeoutMs: 60_000, everyMs: 500 },
      ).catch(() => false),
  };
}

function withStandIn() {
  let standIn = null;
  return {
    async during(_, boot) {
      standIn = await startStandIn(machine, { refuse: [GPU], command: [node24(), STAND_IN_BUNDLE] });
      return withWriters(api, WRITERS, boot);
    },
    remark: () => `the stand-in logged ${standIn.logs.flatMap(({ event }) => event ?? []).join(", ")}`,
    names: () => false,
  };
}

const defence = refuses ? withStandIn() : await withController();

/** For each start of the pod's container, whether it had a device. A static pod's logs are not under its mirror's UID. */
function startsOf(pod) {
  const folders = readdirSync("/var/log/pods").filter((name) => name.startsWith(`default_${pod}_`));
  return folders
    .map((name) => join("/var/log/pods", name, "main"))
    .flatMap((folder) => readdirSync(folder).map((file) => readFileSync(join(folder, file), "utf8")))
    .filter((text) => text.includes("device="))
    .map((text) => text.includes("device=yes"));
}

const plugin = devicePlugin(GPU, 2);

/** A static pod can be admitted just before the stand-in registers, and then have its container held back. */
function fateOf(pod) {
  if (startsOf(pod).includes(false)) return "started without its device";
  if (machine.denied().includes(pod)) return "refused";
  const failure = new RegExp(`start failed in pod ${pod}_.*CreateContainerConfigError`);
  return failure.test(readFileSync(machine.kubeletLog, "utf8")) && "held";
}

/** Whether a held container has its device once the plugin is back. */
async function getsDevice(pod) {
  const before = startsOf(pod).length;
  await succeeds(plugin.register);
  await eventually(() => startsOf(pod).length > before, { timeoutMs: 90_000 });
  return !startsOf(pod).includes(false);
}

async function reimage(round) {
  const name = `train-${round}`;
  const pod = isStatic ? `${name}-${NODE}` : name;
  const manifest = join(STATIC_PODS, `${name}.json`);
  const spec = { requests: { [GPU]: 1 }, nodeName: NODE, hostNetwork: true };
  if (!plugin.isRegistered()) await succeeds(plugin.register);
  await fleet.valueBecomes(NODE, GPU, "2/2");
  if (isStatic) writeFileSync(manifest, JSON.stringify(podObject(name, spec)));
  else await machine.addPod(name, spec);
  await becomes(() => startsOf(pod), [true]);
  await machine.fateBecomes(pod, "Running");
  await machine.powerOff({ wipe: true });
  if (recreate) await fleet.deleteNode(NODE);

  const fate = await defence.during(round, () =>
    withBusyLoops(Array(hogs).fill(SERVER_CORE), async () => {
      await machine.startKubelet(KUBELET);
      return eventually(() => fateOf(pod), LONG);
    }),
  );
  const remark = await defence.remark();
  const isLost = fate === "held" ? !(await getsDevice(pod)) : fate !== "refused";
  const isNamed = isLost && (await defence.names(pod));
  const sequel = isLost ? `, and ${isNamed ? "named" : "not named"}` : "";
  console.error(
    `${(performance.now() / 1000).toFixed(0).padStart(4)} s reimage ${round + 1}: ${fate}${sequel}; ${remark}`,
  );
  rmSync(manifest, { force: true });
  await fleet.deletePod(pod).catch(ignore(404));
  return { fate, isLost, isNamed };
}

const outcomes = [];
for (const round of range(reimages)) outcomes.push(await reimage(round));
await machine.stop();
const count = (isCounted) => outcomes.filter(isCounted).length;
const [lost, named] = [count(({ isLost }) => isLost), count(({ isNamed }) => isNamed)];
const held = count(({ fate, isLost }) => fate === "held" && !isLost);
console.log(`${lost} of ${reimages} pods started without their device, and ${named} of those were named.`);
if (held > 0) console.log(`${held} were admitted and held, and started with their device once the plugin was back.`);
process.exit(lost > (guard ? 0 : named) ? 1 : 0);
