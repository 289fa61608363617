import { isExtendedName } from "../model/names.ts";
import { podId } from "../model/pod.ts";
import { formatAmount } from "../model/quantity.ts";
import { describeRequirement } from "../model/selector.ts";
import { describeTaint } from "../model/taint.ts";
import { kubeletMayRestore, type Unmet } from "./placement.ts";
import type { Cause, Refusal } from "./refusal.ts";

/** Cures get pasted into a shell, and some of their words come from pod specs. */
const quoted = (word: string): string => (/^[\w./:=-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

const kubectl = (...words: string[]): string => ["kubectl", ...words.map(quoted)].join(" ");

function labelEdit({ requirement: { key, operator, values = [] } }: Unmet): string {
  const [first = ""] = values;
  if (operator === "NotIn" || operator === "DoesNotExist") return `${key}-`;
  if (operator === "Gt" || operator === "Lt") return `${key}=${Number(first) + (operator === "Gt" ? 1 : -1)}`;
  return `${key}=${operator === "Exists" ? "true" : first}`;
}

function explainPlacement(node: string, unmet: readonly Unmet[]): [string, string] {
  if (unmet.length === 0)
    return ["its node affinity matches no node", "recreate the pod with an affinity that can be met"];
  const facts = unmet.map(({ requirement, actual }) => {
    const found = actual === undefined ? "no such label" : `${requirement.key}=${actual}`;
    return `it requires ${describeRequirement(requirement)}, and the node has ${found}`;
  });
  if (unmet.every(kubeletMayRestore)) facts.push("the kubelet may write that label back in time");
  if (unmet.some(({ isField }) => isField)) return [facts.join("; "), "move the pod to the node it names"];
  const overwrite = unmet.some((item) => item.actual !== undefined && !labelEdit(item).endsWith("-"));
  return [
    facts.join("; "),
    kubectl("label", "node", node, ...new Set(unmet.map(labelEdit)), ...(overwrite ? ["--overwrite"] : [])),
  ];
}

function explainShortage({
  name,
  requested,
  allocatable,
  used,
  doubt,
}: Extract<Cause, { kind: "resource" }>): [string, string] {
  const show = (amount: number) => formatAmount(name, amount);
  const others =
    used > 0 ? `, of which ${doubt === "order" ? "pods as old or older" : "older pods"} take ${show(used)}` : "";
  const fact = `it requests ${show(requested)} of ${name}, and the node has ${show(allocatable)} allocatable${others}`;
  const caveat = {
    order: "; the kubelet's order decides which is refused",
    writer: "; that is harmless if a device plugin writes this name, and nothing says whether one does",
    none: "",
  }[doubt ?? "none"];
  const raise = isExtendedName(name)
    ? `advertise at least ${show(requested + used)} of ${name}`
    : `raise the node's allocatable ${name}`;
  return [fact + caveat, `${raise}, or move the pod first`];
}

function explainCause(node: string, cause: Cause): [fact: string, cure: string] {
  switch (cause.kind) {
    case "resource":
      return explainShortage(cause);
    case "placement":
      return explainPlacement(node, cause.unmet);
    case "port":
      return [
        `host port ${cause.port.port}/${cause.port.protocol} is also taken by ${podId(cause.holder)}`,
        "move one of the two pods first",
      ];
    case "taint":
      return [
        `it does not tolerate the taint ${describeTaint(cause.taint)}`,
        kubectl("taint", "node", node, `${cause.taint.key}:NoExecute-`),
      ];
    case "device": {
      const fact = {
        restart: `it is still waiting for ${cause.name}, and is refused if the kubelet admits it before the device plugin is back`,
        reboot: `it holds ${cause.name}, and is refused if the kubelet admits it before the device plugin is back`,
        reimage: `it holds ${cause.name}, which a reimage takes away: it is refused if the value is zeroed in time, and otherwise starts without its device`,
      }[cause.event];
      return [fact, kubectl("drain", node, "--ignore-daemonsets")];
    }
    case "preemption":
      return [
        `the critical pod ${podId(cause.by)} does not fit in ${cause.name}, and the kubelet may evict this one for it`,
        `raise the node's allocatable ${cause.name}, or move a pod first`,
      ];
  }
}

/** What is wrong and how to mend it, as a command where there is one. */
export function explain(node: string, { pod, cause }: Refusal): { fact: string; cure: string; message: string } {
  const [why, cure] = explainCause(node, cause);
  const fact = pod.hasOwner || pod.static ? why : `${why}; it has no owner, so nothing will recreate it`;
  return { fact, cure, message: `${fact}. Cure: ${cure}` };
}
