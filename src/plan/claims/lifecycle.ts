import { covers } from "../../model/names.ts";
import type { Context } from "../context.ts";
import { adding, recording, type Step } from "../draft.ts";
import { withinBudget } from "../record/schema.ts";
import { isReboot } from "./boot.ts";
import { owedGate, releasedAt } from "./release.ts";
import { forgottenAt, type Remembered } from "./remembered.ts";

/** What ends with this plan and is worth remembering, beside what is remembered already and has not been taken up. */
function toRemember({ record, remembered, now, ownership }: Context): Remembered[] {
  const { live, ended } = ownership;
  const entries = live.flatMap(({ spec: { advertise = [], devicePlugins = [], waitFor = [] } }) => [
    ...advertise,
    ...devicePlugins,
    ...waitFor,
  ]);
  const isTaken = (name: string) => ownership.plugins.has(name) || entries.some((entry) => covers(entry.name, name));
  const hasGateAgain = ({ name, gate }: Remembered) =>
    live.some((policy) => policy.name === name || policy.spec.gate?.taintKey === gate?.key);
  const news = ended.map(({ name, boot, plugins, gate, rebooted }) => ({
    name,
    at: now,
    boot: boot ?? record.boot,
    plugins,
    gate: owedGate({ gate, rebooted }),
  }));
  const worthwhile = [...news, ...remembered]
    .map((each) => ({
      ...each,
      plugins: each.plugins.filter((name) => !isTaken(name)),
      gate: hasGateAgain(each) ? undefined : each.gate,
    }))
    .filter(({ plugins, gate }) => plugins.length > 0 || gate);
  // One policy's names were within the budget in the record, so the newest two always fit.
  return withinBudget(worthwhile, ({ name, plugins }) => Math.min(name.length + plugins.join().length, 5000));
}

/** Goes on recording what the node has lost until its time is up, and then remembers it for a day. */
export const release: Step = (context, draft) => {
  const {
    node,
    record,
    ownership: { releases },
  } = context;
  const remembered = toRemember(context);
  const pending = releases.map((each) => ({
    ...each,
    // Its boots are stripped from here on, with the node's own record.
    boot: undefined,
    rebooted: each.rebooted ?? (isReboot(each.boot ?? record.boot, node.boot) || undefined),
  }));
  const wakes = [...releases.map(releasedAt), ...remembered.map(forgottenAt)];
  return recording(adding({ ...draft, remembered }, { wakes }), { policies: [...draft.state.policies, ...pending] });
};
