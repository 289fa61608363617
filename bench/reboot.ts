// npm run bench:reboot -- [--reboots=100] [--pods=2] [--busy=0] [--late] [--program=FILE]    (needs root)
// Reboots a real kubelet's node that has the stand-in, times its turn, and counts the pods that do not live through it.
// A reboot stops the kubelet, kills the containers, changes the boot ID, and starts the stand-in and then the kubelet, which
// nothing holds back. The plugin registers once the stand-in has left. --busy=N runs N busy loops a core until then.
// With --late the kubelet's socket comes 1 to 3 s late, at random, as on a node with a slow disk. The kubelet looks at its
// pods 0.1, 0.3, 0.7, 1.5 and 3.1 s after its start, and admits them at the first look after its socket, however soon.
// --program is the bundle to measure, by default the stand-in's own.
// Two shortcuts keep a round short, and neither touches the race: dead containers are removed at each reboot, and each
// pod is edited once the plugin is back, so that the kubelet starts it at once. It exits 1 if a target is missed.

import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { open } from "node:fs/promises";
import { setTimeout } from "node:timers/promises";
import { PODS } from "../harness/api.ts";
import { devicePlugin } from "../harness/kubelet/device-plugin.ts";
import { NODE_NAME as NODE } from "../harness/kubelet/isolation.ts";
import { startMachine } from "../harness/kubelet/machine.ts";
import { startStandIn } from "../harness/kubelet/stand-in.ts";
import { GPU } from "../harness/objects.ts";
import { STAND_IN_BUNDLE } from "../harness/operator.ts";
import { hasExited, must } from "../harness/processes.ts";
import { node24 } from "../harness/tools.ts";
import { eventually, succeeds } from "../harness/wait.ts";
import { bootTimes, LOGGING } from "./boot-times.ts";
import { CONTENDER_CORE, pin, SERVER_CORE } from "./cores.ts";
import { range } from "./fleet.ts";
import { withBusyLoops } from "./load.ts";
import { step } from "./measure.ts";
import { readOptions } from "./options.ts";
import { spread } from "./report.ts";
import { median } from "./statistics.ts";

const TARGETS = { listMs: 100, peakMiB: 80, shareLostIfLate: 0.03 };
const CORES = [SERVER_CORE, CONTENDER_CORE];

const options = readOptions({ reboots: 100, pods: 2, busy: 0, late: false, program: STAND_IN_BUNDLE });
const { reboots, pods: count, busy, late, program } = options;
if (reboots === 0 || count === 0) throw new Error("--reboots and --pods must be at least 1");
const loops = range(busy).flatMap(() => CORES);
// The kubelet's namespaces have no network to fetch with.
node24();

pin(process.pid, ...CORES);
const machine = await startMachine({ audit: false, controllers: "serviceaccount-controller", crd: false });
const { api, fleet } = machine;
await machine.reset();
// With a spare device, the stand-in can tell the plugin's list from its own at once.
const devices = count + 1;
const plugin = devicePlugin(GPU, devices);
await succeeds(plugin.register);
await fleet.valueBecomes(NODE, GPU, `${devices}/${devices}`);
const pods = range(count).map((index) => `train-${index}`);
const run = (pod) => machine.runPod(pod, { requests: { [GPU]: 1 } });
await Promise.all(pods.map(run));

/** Its peak resident size, which is read until it ends. */
async function peakMiB(child) {
  let peak = 0;
  await eventually(
    () => {
      if (hasExited(child)) return true;
      peak = /VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, "utf8"))[1] / 1024;
      return false;
    },
    { timeoutMs: 120_000, everyMs: 20 },
  );
  return peak;
}

/** Waits until the kubelet has refused the pod or started its container. */
async function isLost(pod, round) {
  // An edit makes the kubelet try the container now, and not at its next turn in about 10 s.
  await api.patch(`${PODS}/${pod}`, { metadata: { annotations: { round: String(round) } } });
  await eventually(async () => machine.denied().includes(pod) || (await machine.starts(pod)).length > 0);
  return machine.denied().includes(pod) || (await machine.starts(pod)).includes(false);
}

/** The CPU time of all its threads so far. */
const cpuMsOf = ({ pid }) =>
  readdirSync(`/proc/${pid}/task`)
    .map((thread) => Number.parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, "utf8"), 10) / 1e6)
    .reduce((sum, each) => sum + each);

/** The kubelet reads this just before it makes its socket. */
const CPU_STATE = "/var/lib/kubelet/cpu_manager_state";

/** Puts a pipe in that file's place. The function that it gives lets the kubelet's read of it take its time. */
async function slowRead() {
  const state = readFileSync(CPU_STATE);
  rmSync(CPU_STATE);
  await must("mkfifo", [CPU_STATE]);
  return async () => {
    const pipe = await open(CPU_STATE, "w");
    rmSync(CPU_STATE);
    writeFileSync(CPU_STATE, state);
    await setTimeout(1000 + Math.random() * 2000);
    await pipe.writeFile(state);
    await pipe.close();
  };
}

async function reboot(round) {
  await machine.powerOff();
  // Dead containers would pile up over the rounds, and each would earn its successor a back-off of 10 s.
  await machine.runtime.removePods();

  let listeningCpuMs = 0;
  const onFirstLine = (child) => (listeningCpuMs = cpuMsOf(child));
  const standIn = await startStandIn(machine, { resources: [GPU], command: [node24(), program], onFirstLine });
  const delaySocket = late ? await slowRead() : () => {};
  const peak = peakMiB(standIn.child);
  const times = await withBusyLoops(loops, async () => {
    await Promise.all([delaySocket(), machine.startKubelet({ flags: [LOGGING] })]);
    await standIn.logged("left");
    return eventually(() => bootTimes(readFileSync(machine.kubeletLog, "utf8"), GPU));
  });

  await plugin.register();
  const fates = await Promise.all(pods.map((pod) => isLost(pod, round)));
  const result = { ...times, listeningCpuMs, peakMiB: await peak, lost: fates.filter(Boolean).length };
  for (const pod of pods.filter((_, index) => fates[index])) await fleet.deletePod(pod).then(() => run(pod));
  return result;
}

const results = [];
for (const round of range(reboots)) results.push(await step(`reboot ${round + 1}`, () => reboot(round)));
await machine.stop();

const all = (name) => results.map((result) => result[name]);
const lost = all("lost").filter((pods) => pods > 0).length;
console.log(`CPU time until it listens: ${spread(all("listeningCpuMs"), "ms")}
From the kubelet's socket to the registration: ${spread(all("requestMs"), "ms")}
From the kubelet's socket to the options: ${spread(all("optionsMs"), "ms")}
From the kubelet's socket to the device list: ${spread(all("listMs"), "ms")}
From the list to the first admission: ${spread(all("listMarginMs"), "ms")}
From the last admission to its leaving: ${spread(all("leavingMarginMs"), "ms")}
Peak memory: ${spread(all("peakMiB"), "MiB")}
Reboots that lost pods: ${lost} of ${reboots}`);
const mayLose = late ? reboots * TARGETS.shareLostIfLate : 0;
const isMet =
  lost <= mayLose && median(all("listMs")) <= TARGETS.listMs && Math.max(...all("peakMiB")) <= TARGETS.peakMiB;
process.exit(isMet ? 0 : 1);
