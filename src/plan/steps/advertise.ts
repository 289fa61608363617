import { namesOwnedByNfd } from "../../model/node.ts";
import { inUse } from "../../model/pod.ts";
import { formatAmount, MAX_COUNT } from "../../model/quantity.ts";
import { type Change, type ChangeCause, changeOf, isExactly, valueOn } from "../change.ts";
import { type Context, isBackedOff } from "../context.ts";
import { adding, type Draft, recordingPerPolicy, type Step } from "../draft.ts";

/** Whether a name that restock no longer advertises has passed, with its value, to another writer. */
function isHandedOver(name: string, { node, ownership }: Context): boolean {
  if (ownership.waitedFor.has(name) || namesOwnedByNfd(node).includes(name)) return true;
  return ownership.plugins.has(name) && (node.kubeletWrote?.includes(name) ?? false);
}

function withdrawals(context: Context): Change[] {
  const { node, record, ownership } = context;
  const isDeclared = (name: string) =>
    ownership.advertised.has(name) || ownership.frozen.some(({ advertised }) => advertised.includes(name));
  return record.advertised
    .filter((name) => !isDeclared(name) && !isHandedOver(name, context))
    .map((name) => {
      const holder = ownership.holderOf(name);
      return changeOf(
        node,
        "withdraw",
        name,
        undefined,
        holder ? { kind: "other-writer", holder } : { kind: "undeclared" },
      );
    });
}

/** Writes the declared values, and deletes those that are no longer declared. */
export const advertise: Step = (context, draft) => {
  const { node, pods, record, ownership, staleKinds = [] } = context;
  const changes = withdrawals(context);
  const owned = new Set<string>();
  const problems: Draft["problems"][number][] = [];

  for (const [
    name,
    {
      policy: { name: policy },
      value,
    },
  ] of ownership.advertised) {
    const keep = () => record.advertised.includes(name) && owned.add(name);
    const write = (to: number | undefined, cause: ChangeCause) => {
      if (to !== undefined) owned.add(name);
      if (isExactly(valueOn(node, name), to)) return;
      if (isBackedOff(context, { kind: "resource", name })) keep();
      else changes.push(changeOf(node, to === undefined ? "withdraw" : "restore", name, to, cause));
    };
    const shrinking = (count: number, when: string) => {
      const message = `${name} goes down to ${formatAmount(name, count)} ${when}`;
      problems.push({ policy, problem: { resource: name, reason: "Shrinking", message } });
    };
    const held = typeof pods === "string" ? 0 : Math.min(inUse(pods, name), MAX_COUNT);

    if (value.kind === "waiting") {
      keep();
    } else if (value.count === 0) {
      // Delete, never zero: the kubelet forgives an absent key but kills running pods over a 0.
      write(undefined, { kind: "declared-zero", policy });
    } else if ((pods === "pending" || staleKinds.length > 0) && (node.allocatable.get(name) ?? 0) > value.count) {
      owned.add(name);
      shrinking(value.count, `once the ${staleKinds.join(" and ") || "pods"} have been listed`);
    } else if (held > value.count) {
      // Below what started pods hold, the next kubelet start would kill the newest of them.
      shrinking(value.count, `as pods finish; they hold ${formatAmount(name, held)}`);
      write(held, { kind: "in-use" });
    } else {
      write(value.count, { kind: "declared", policy });
    }
  }

  return recordingPerPolicy(context, adding(draft, { changes, problems }), (owner) => ({
    advertised: [...owned].filter((name) => ownership.advertised.get(name)?.policy.name === owner.name),
  }));
};
