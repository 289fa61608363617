// The machine on which histories are played, one after another.
import { PODS } from "../api.ts";
import { setGuard } from "../guard.ts";
import { GUARD_FLAGS } from "../helm.ts";
import { startMachine } from "../kubelet/machine.ts";
import { lane } from "../lanes.ts";
import { EVENTS } from "./workload.ts";

const HAS_GUARD = lane.minor >= 34;

export async function startStage() {
  // Every Go program that the machine starts inherits this, and spends less of its time collecting garbage.
  process.env.GOGC ??= "400";
  const machine = await startMachine({
    // Others would evict or collect pods before the kubelet could judge them.
    controllers: "daemonset-controller",
    audit: false,
    flags: HAS_GUARD ? GUARD_FLAGS : [],
  });
  let isGuarded = false;

  async function switchGuard(wanted) {
    if (!HAS_GUARD || wanted === isGuarded) return;
    await setGuard(machine.cluster, wanted);
    isGuarded = wanted;
  }

  async function wipe() {
    await machine.stopKubelet();
    await machine.runtime.killContainers();
    await machine.runtime.removePods();
    await machine.api.delete(`${PODS}?gracePeriodSeconds=0`);
    await machine.api.delete(EVENTS);
  }

  return { ...machine, clear: ({ guard }) => Promise.all([switchGuard(guard), wipe()]) };
}
