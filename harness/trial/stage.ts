// The machine on which histories are played, one after another.
import { isDeepStrictEqual } from "node:util";
import { PODS } from "../api.ts";
import { CONTROLLER_RULES, RECOVERY_RULES } from "../control-plane.ts";
import { setGuard } from "../guard.ts";
import { GUARD_FLAGS } from "../helm.ts";
import { admittingOnce } from "../kubelet/hold.ts";
import { NODE_NAME as NODE } from "../kubelet/isolation.ts";
import { startMachine } from "../kubelet/machine.ts";
import { PLUGIN_KINDS } from "../kubelet/plugin-kinds.ts";
import { startStandIn } from "../kubelet/stand-in.ts";
import { lane } from "../lanes.ts";
import { GPU } from "../objects.ts";
import { EVENTS, PATIENCE } from "./workload.ts";

/** No policy of the trial covers it, and no pod asks for it. */
const OTHER_RESOURCE = "example.org/fuse";

export const HAS_GUARD = lane.offers("MutatingAdmissionPolicy");

/** With `holdsKubelet`, the stand-in does not have to win its race against the admission. */
export async function startStage({ program, holdsKubelet }) {
  // Every Go program that the machine starts inherits this, and spends less of its time collecting garbage.
  process.env.GOGC ??= "400";
  const machine = await startMachine({
    // Others would evict or collect pods before the kubelet could judge them.
    controllers: "daemonset-controller",
    audit: false,
    // The API server keeps the field, and each history says whether its kubelet writes it.
    gates: ["ResourceHealthStatus"],
    flags: HAS_GUARD ? GUARD_FLAGS : [],
  });
  await machine.cluster.grant("restock", [...CONTROLLER_RULES, ...RECOVERY_RULES]);
  let installed = { guard: false, gateNewNodes: false };

  async function switchGuard(history) {
    const wanted = { guard: history.guard, gateNewNodes: history.guard && history.gateNewNodes };
    if (!HAS_GUARD || isDeepStrictEqual(wanted, installed)) return;
    await setGuard(machine.cluster, wanted.guard, wanted);
    installed = wanted;
  }

  let standIn = null;
  const cleanups = [];

  let otherPlugin = null;

  async function startKubelet({ flags, config }) {
    const context = { after: (cleanup) => cleanups.push(cleanup), diagnostic: console.error };
    const answers = () => standIn.all("list-sent", "stood-aside", "done").length;
    const before = standIn && answers();
    const isOver = standIn?.all("done").length > 0;
    const held =
      holdsKubelet && standIn ? await admittingOnce(context, machine, () => isOver || answers() > before) : {};
    await machine.startKubelet({ flags: [...flags, ...(held.flags ?? [])], config });
  }

  /** Starts the kubelet of a new boot, and before it the stand-in, if the history has one. */
  async function boot(history, settings) {
    await stopOtherPlugin();
    const refuse = history.standIn?.refusesAfterReimage ? [GPU] : [];
    const options = { resources: [GPU], refuse, asUnit: true, command: [process.execPath, program] };
    standIn = history.standIn ? await startStandIn(machine, options) : null;
    const at = async (moment) => {
      if (history.otherPlugin === moment) otherPlugin = await PLUGIN_KINDS.watcher(OTHER_RESOURCE, 3);
    };
    await at("before-kubelet");
    const duringTurn = standIn?.logged(["list-sent", "stood-aside"], PATIENCE);
    await Promise.all([startKubelet(settings), Promise.resolve(duringTurn).then(() => at("during-turn"))]);
    await at("after-turn");
  }

  async function stopOtherPlugin() {
    await otherPlugin?.stop();
    otherPlugin = null;
  }

  /** Whether the other plugin has been cut off. A kubelet that has started again gets some time to hear from it. */
  const hasLostOtherPlugin = async () =>
    otherPlugin !== null &&
    machine.fleet.valueBecomes(NODE, OTHER_RESOURCE, "3/3").then(
      () => false,
      () => true,
    );

  async function wipe() {
    await standIn?.stop();
    standIn = null;
    await stopOtherPlugin();
    await machine.stopKubelet();
    for (const cleanup of cleanups.splice(0)) await cleanup();
    await machine.runtime.killContainers();
    await machine.runtime.removePods();
    await machine.api.delete(`${PODS}?gracePeriodSeconds=0`);
    await machine.api.delete(EVENTS);
  }

  return {
    ...machine,
    boot,
    startKubeletAgain: (settings) => machine.stopKubelet().then(() => startKubelet(settings)),
    hasLostOtherPlugin,
    standIn: () => standIn,
    clear: (history) => Promise.all([switchGuard(history), wipe()]),
  };
}
