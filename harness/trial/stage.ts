// The machine on which histories are played, one after another.
import { isDeepStrictEqual } from "node:util";
import { PODS } from "../api.ts";
import { CONTROLLER_RULES, RECOVERY_RULES } from "../control-plane.ts";
import { setGuard } from "../guard.ts";
import { GUARD_FLAGS } from "../helm.ts";
import { startMachine } from "../kubelet/machine.ts";
import { lane } from "../lanes.ts";
import { EVENTS } from "./workload.ts";

export const HAS_GUARD = lane.minor >= 34;

export async function startStage() {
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

  async function wipe() {
    await machine.stopKubelet();
    await machine.runtime.killContainers();
    await machine.runtime.removePods();
    await machine.api.delete(`${PODS}?gracePeriodSeconds=0`);
    await machine.api.delete(EVENTS);
  }

  return { ...machine, clear: (history) => Promise.all([switchGuard(history), wipe()]) };
}
