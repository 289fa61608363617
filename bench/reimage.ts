// Reimages a real kubelet's node again and again during mass repairs, and counts the pods that start without a device.
import { startDevicePlugin } from "../harness/kubelet/device-plugin.ts";
import { NODE_NAME as NODE } from "../harness/kubelet/isolation.ts";
import { startMachine } from "../harness/kubelet/machine.ts";
import { GPU } from "../harness/objects.ts";
import { becomes, eventually } from "../harness/wait.ts";
import { addNodes, addPolicy, advertising, POLICY, range } from "./fleet.ts";
import { LONG, startRestock } from "./measure.ts";

export async function reimageUnderLoad({ nodes, reimages }) {
  // The node controller would declare the simulated nodes dead.
  const machine = await startMachine({ audit: false, durable: true, controllers: "serviceaccount-controller" });
  const { cluster, api, fleet } = machine;
  await machine.reset();
  await addNodes(api, 0, nodes);
  await addPolicy(api, POLICY, { matchLabels: { fleet: "bench" } }, 1);
  await fleet.addPolicy("gpu", { devicePlugins: [{ name: GPU }] });
  const operator = await startRestock(cluster);

  const outcomes = [];
  for (const round of range(reimages)) {
    const pod = `train-${round}`;
    await startDevicePlugin(GPU, 2);
    await fleet.valueBecomes(NODE, GPU, "2/2");
    await machine.runPod(pod, { requests: { [GPU]: 1 } });
    await becomes(() => machine.starts(pod), [true]);
    await machine.powerOff({ wipe: true });

    await fleet.editPolicy(POLICY, advertising(round + 2));
    await operator.reaches("restored a resource", operator.count("restored a resource") + 1);
    const started = machine.startKubelet();
    await fleet.valueBecomes(NODE, GPU, "0/0", LONG);
    const queued = await operator.metric('workqueue_depth{name="nodes"}');
    await started;
    const outcome = await eventually(async () => {
      if ((await machine.starts(pod)).includes(false)) return "started without its device";
      return machine.denied().includes(pod) && "refused";
    }, LONG);
    outcomes.push({ outcome, queued });
    console.error(`reimage ${round + 1}: ${outcome}, with ${queued} repairs queued at the strip`);
    await fleet.deletePod(pod);
  }
  await machine.stop();
  const queued = outcomes.map((each) => each.queued);
  const lost = outcomes.filter(({ outcome }) => outcome !== "refused").length;
  console.log(
    `${lost} of ${reimages} pods started without their device, with ${Math.min(...queued)} to ${Math.max(...queued)} repairs queued at the strip.`,
  );
}
