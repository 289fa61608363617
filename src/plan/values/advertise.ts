import { namesOwnedByNfd } from "../../model/node.ts";
import { inUse } from "../../model/pod.ts";
import { formatAmount, MAX_COUNT } from "../../model/quantity.ts";
import { type Context, isBackedOff } from "../context.ts";
import { adding, recordingPerPolicy, type Step } from "../draft.ts";
import type { PolicyProblem, Reason } from "../problem.ts";
import type { PolicyRecord } from "../record/schema.ts";
import { type Change, type ChangeCause, changeOf, isExactly, valueOn } from "./change.ts";
import { whyWithheld } from "./withholding.ts";

/** Whether a name that restock no longer advertises has passed, with its value, to another writer. */
function isHandedOver(name: string, context: Context): boolean {
  const { node, ownership } = context;
  if (ownership.waitedFor.has(name) || namesOwnedByNfd(node).includes(name)) return true;
  return ownership.plugins.has(name) && (node.kubeletWrote?.includes(name) ?? false) && isKubeletsToo(context, name);
}

/**
 * Whether the kubelet had written the name when restock adopted it, or has since written another value. That it owns
 * restock's own value shows nothing, since the guard writes that in its name.
 */
function isKubeletsToo({ node, record }: Context, name: string): boolean {
  if (record.policies.some(({ kubeletWrote }) => kubeletWrote.includes(name))) return true;
  const capacity = node.capacity.get(name);
  if (!capacity || !node.kubeletWrote?.includes(name)) return false;
  const recorded = record.policies.flatMap(({ values }) => values).find((value) => value.name === name);
  return (
    !record.advertised.includes(name) || (recorded !== undefined && recorded.count !== capacity && !recorded.lowering)
  );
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

/** What becomes of one name. */
interface Target {
  /** Undefined leaves the value as it is. */
  readonly write?: { readonly to: number | undefined; readonly cause: ChangeCause };
  /** When the value will come down to what is declared, if not now. */
  readonly shrinks?: string;
}

function targetOf(context: Context, name: string, count: number, policy: string | undefined): Target {
  const { node, pods, staleKinds = [] } = context;
  // Delete, never zero: the kubelet forgives an absent key but kills running pods over a 0.
  if (count === 0) return { write: { to: undefined, cause: { kind: "declared-zero", policy: policy ?? "" } } };
  const withheld = whyWithheld(context, name);
  if (withheld === "pods-unseen") return {};
  const isBlind = pods === "pending" || staleKinds.length > 0;
  if (isBlind && (node.allocatable.get(name) ?? 0) > count)
    return { shrinks: `once the ${staleKinds.join(" and ") || "pods"} have been listed` };
  const held = typeof pods === "string" ? 0 : Math.min(inUse(pods, name), MAX_COUNT);
  if (held <= count)
    return {
      write: { to: count, cause: policy === undefined ? { kind: "release-pending" } : { kind: "declared", policy } },
    };
  const shrinks = `as pods finish; they hold ${formatAmount(name, held)}`;
  if (withheld)
    return {
      write: { to: undefined, cause: { kind: "queue" } },
      shrinks: `${shrinks}, and it is withheld from those that queue`,
    };
  // Below what started pods hold, the next kubelet start would kill the newest of them.
  return { write: { to: held, cause: { kind: "in-use" } }, shrinks };
}

/** Writes the declared values, and deletes those that are no longer declared. */
export const advertise: Step = (context, draft) => {
  const { node, record, ownership } = context;
  const changes = withdrawals(context);
  const problems: PolicyProblem[] = [];
  const owned = new Map<string, PolicyRecord["values"]>();

  for (const [name, { policy, value }] of ownership.advertised) {
    const { write, shrinks }: Target = value.kind === "value" ? targetOf(context, name, value.count, policy?.name) : {};
    const differs = write !== undefined && !isExactly(valueOn(node, name), write.to);
    const waits = differs && isBackedOff(context, { kind: "resource", name });
    if (differs && !waits)
      changes.push(changeOf(node, write.to === undefined ? "withdraw" : "restore", name, write.to, write.cause));
    if (!policy) continue;

    const count = value.kind === "value" ? value.count : 0;
    const recorded = record.policies.flatMap(({ values }) => values).filter((each) => each.name === name);
    if (count > 0 && (write || shrinks))
      owned.set(name, [{ name, count, lowering: shrinks !== undefined || waits || undefined }]);
    else if ((!write || waits) && record.advertised.includes(name)) owned.set(name, recorded.slice(0, 1));

    const report = (reason: Reason, message: string) =>
      problems.push({ policy: policy.name, problem: { resource: name, reason, message } });
    if (shrinks) report("Shrinking", `${name} goes down to ${formatAmount(name, count)} ${shrinks}`);
    if (isKubeletsToo(context, name))
      report(
        "WrongWriter",
        `the kubelet writes ${name}, so it is a device plugin's, and a declared value hides its lost devices; list it under devicePlugins`,
      );
  }

  return recordingPerPolicy(context, adding(draft, { changes, problems }), (owner) => {
    const advertised = [...owned.keys()].filter((name) => ownership.advertised.get(name)?.policy?.name === owner.name);
    return {
      advertised,
      values: advertised.flatMap((name) => owned.get(name) ?? []),
      kubeletWrote: advertised.filter((name) => isKubeletsToo(context, name)),
    };
  });
};
