// npm run bench:reimage -- [--reimages=20] [--nodes=5000] [--hogs=3] [--guard]      (needs root)
// Reimages a real kubelet's node again and again during mass repairs, and counts the pods that start without a device.

import { setGuard } from "../harness/guard.ts";
import { GUARD_FLAGS } from "../harness/helm.ts";
import { startDevicePlugin } from "../harness/kubelet/device-plugin.ts";
import { NODE_NAME as NODE } from "../harness/kubelet/isolation.ts";
import { startMachine } from "../harness/kubelet/machine.ts";
import { GPU } from "../harness/objects.ts";
import { restock } from "../harness/operator.ts";
import { start, stop } from "../harness/processes.ts";
import { helm, node24 } from "../harness/tools.ts";
import { becomes, eventually } from "../harness/wait.ts";
import { REPAIRED, startRestock } from "./contenders.ts";
import { CONTENDER_CORE, pin, SERVER_CORE } from "./cores.ts";
import { addNodes, addPolicy, advertising, FIRST_QUANTITY, POLICY, range } from "./fleet.ts";
import { LONG } from "./measure.ts";
import { readOptions } from "./options.ts";

const { reimages, nodes, hogs, guard } = readOptions({ reimages: 20, nodes: 5000, hogs: 3, guard: false });
// The kubelet's namespaces have no network to fetch with.
node24();
if (guard) helm();

// The node controller would declare the simulated nodes dead.
const controllers = "serviceaccount-controller";
const machine = await startMachine({ audit: false, durable: true, controllers, flags: GUARD_FLAGS });
const { cluster, api, fleet } = machine;
await machine.reset();
if (guard) await setGuard(cluster, true);
await addNodes(api, nodes);
await addPolicy(api);
await fleet.addPolicy("gpu", { devicePlugins: [{ name: GPU }] });
for (const pid of cluster.pids()) pin(pid, SERVER_CORE);
pin(process.pid, CONTENDER_CORE);
const operator = await startRestock({ cluster });
await operator.settled();

/** Busy loops share the servers' core for as long as `work` takes. */
async function starved(work) {
  const loops = range(hogs).map(() => start("sh", ["-c", "while :; do :; done"]));
  for (const { pid } of loops) pin(pid, SERVER_CORE);
  const result = await work();
  await Promise.all(loops.map((loop) => stop(loop)));
  return result;
}

/** Whether `status` lists the pod and the controller has warned it, within a minute. */
const isNamed = (pod) =>
  eventually(
    async () => {
      const { stdout } = await restock(cluster.kubeconfig, ["status", NODE, "-o", "json"]);
      const isListed = JSON.parse(stdout).nodes[0].podsWithoutDevice.some(({ name }) => name === pod);
      return isListed && (await fleet.events(pod, "StartedWithoutDevice")).length > 0;
    },
    { timeoutMs: 60_000, everyMs: 500 },
  ).catch(() => false);

async function reimage(round) {
  const pod = `train-${round}`;
  await startDevicePlugin(GPU, 2);
  await fleet.valueBecomes(NODE, GPU, "2/2");
  await machine.runPod(pod, { requests: { [GPU]: 1 } });
  await becomes(() => machine.starts(pod), [true]);
  await machine.powerOff({ wipe: true });

  await fleet.editPolicy(POLICY, advertising(FIRST_QUANTITY + round + 1));
  await operator.reaches(REPAIRED, operator.count(REPAIRED) + 1);
  const isLost = await starved(async () => {
    await machine.startKubelet();
    const { lost } = await eventually(async () => {
      if ((await machine.starts(pod)).includes(false)) return { lost: true };
      return machine.denied().includes(pod) && { lost: false };
    }, LONG);
    return lost;
  });
  const queued = await operator.metric('workqueue_depth{name="nodes"}');
  const outcome = !isLost ? "refused" : (await isNamed(pod)) ? "named" : "not named";
  console.error(
    `reimage ${round + 1}: ${isLost ? `started without its device, and ${outcome}` : outcome}; ${queued} repairs queued`,
  );
  await fleet.deletePod(pod);
  return outcome;
}

const outcomes = [];
for (const round of range(reimages)) outcomes.push(await reimage(round));
await machine.stop();
const [lost, named] = [outcomes.filter((each) => each !== "refused"), outcomes.filter((each) => each === "named")];
console.log(
  `${lost.length} of ${reimages} pods started without their device, and ${named.length} of those were named.`,
);
process.exit(lost.length > (guard ? 0 : named.length) ? 1 : 0);
