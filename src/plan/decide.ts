import { conditionOf, isDown, RESOURCES_READY, RESTART_SAFE } from "../model/node.ts";
import { earliest } from "../model/time.ts";
import { withChanges } from "./change.ts";
import { changedAnnotations, changedConditions, mergeChanges } from "./patch.ts";
import { isNewBoot, nextBoot } from "./state/boot.ts";
import { resolve } from "./state/ownership.ts";
import { readinessOf } from "./state/readiness.ts";
import { type NodeRecord, type PolicyRecord, recordAnnotations } from "./state/record.ts";
import { resourceWriters } from "./state/writers.ts";
import { advertise } from "./steps/advertise.ts";
import { gate, isClosed } from "./steps/gate.ts";
import { deviceless } from "./steps/pods-without-device.ts";
import { judge } from "./steps/policy-result.ts";
import { prune } from "./steps/prune.ts";
import { report } from "./steps/ready-condition.ts";
import { NOT_WARNED, warn, withholdJudgement } from "./steps/restart-safety.ts";
import { guardedNames, isNewBootFor, strip } from "./steps/strip.ts";
import type { Plan, PlanInput } from "./types.ts";

/** What the live policies make of a node. Each step sees the values as the steps before it leave them. */
export function decide(input: PlanInput, record: NodeRecord): Plan {
  const { node, pods, devices, now } = input;
  const ownership = resolve(input, record);
  const { live, frozen } = ownership;
  const selected = live.length > 0;
  const rebooted = live.some(({ name }) => isNewBootFor(name, node, record));

  const advertised = advertise(input, ownership, record);
  const restored = withChanges(node, advertised.changes);
  const strips = strip(restored, input, ownership, record);
  const stripped = withChanges(restored, strips);
  const pruned = prune(stripped, input, ownership, record, rebooted);
  const after = withChanges(stripped, pruned.changes);
  const changes = mergeChanges([...advertised.changes, ...strips, ...pruned.changes]);

  const readinesses = live.map((policy) => readinessOf(policy, after, ownership, devices));
  const gated = gate(node, readinesses, frozen, record, now);
  const lost = deviceless(after, input, ownership, record, { strips, rebooted });

  const isOwnedBy = (policy: string) => (name: string) => ownership.advertised.get(name)?.policy.name === policy;
  const shares = live.map(
    ({ name }): PolicyRecord => ({
      name,
      advertised: [...advertised.owned].filter(isOwnedBy(name)),
      plugins: guardedNames(name, restored, after, ownership, record),
      gate: gated.records.get(name),
    }),
  );
  // When the node's boot record moves on, a frozen policy keeps the one it saw, and so still strips when it thaws.
  const missesBoot = selected && isNewBoot(record.boot, node.boot);
  const kept = frozen.map((owner) => (missesBoot ? { ...owner, boot: owner.boot ?? record.boot } : owner));
  const bootedAt = rebooted ? now : record.bootedAt;
  const annotations = selected
    ? recordAnnotations(
        { policies: [...shares, ...kept], bootedAt, awaited: lost.awaited, zeroSince: pruned.zeroSince },
        nextBoot(record.boot, node.boot),
      )
    : recordAnnotations({ ...record, policies: kept }, record.boot);

  // By the records that this plan leaves, or the next plan would judge otherwise.
  const listed = (list: "advertised" | "plugins") => [...shares, ...kept].flatMap((owner) => owner[list]);
  const writerOf = resourceWriters(
    after,
    ownership,
    { advertised: listed("advertised"), plugins: listed("plugins") },
    devices.served,
  );
  const unsettled = isDown(node) || [...gated.records.values()].some(isClosed);
  const warned =
    !selected || typeof pods === "string"
      ? NOT_WARNED
      : unsettled
        ? withholdJudgement(node)
        : warn(after, pods, writerOf);

  const released = !selected && frozen.length === 0;
  const unwanted = released ? [RESOURCES_READY, RESTART_SAFE] : selected && pods === "off" ? [RESTART_SAFE] : [];
  const judged = readinesses.map((readiness) => {
    const { name } = readiness.policy;
    const shrinking = advertised.shrinking.filter(({ resource }) => isOwnedBy(name)(resource));
    return judge(node, readiness, { gate: gated.records.get(name), shrinking, bootedAt, now });
  });

  return {
    changes,
    annotations: changedAnnotations(node, annotations),
    conditions: selected
      ? changedConditions(node, [report(readinesses, changes.length > 0), warned.condition], now)
      : [],
    droppedConditions: unwanted.filter((type) => conditionOf(node, type)),
    taintChanges: gated.taintChanges,
    taints: gated.taints,
    events: [...gated.events, ...warned.events, ...lost.events],
    gateWaits: gated.waits,
    results: judged.map(({ verdict }) => verdict),
    atRisk: warned.atRisk,
    needsFreshSlices: gated.needsFreshSlices,
    wakeAt: earliest([...pruned.wakes, ...lost.wakes, ...judged.flatMap(({ wakes }) => wakes)], now),
  };
}
