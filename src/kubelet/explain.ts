import { isExtendedName } from "../model/names.ts";
import { podId } from "../model/pod.ts";
import { formatAmount } from "../model/quantity.ts";
import { describeRequirement } from "../model/selector.ts";
import { describeTaint } from "../model/taint.ts";
import { kubeletMayRestore, type Unmet } from "./placement.ts";
import type { Cause, Refusal } from "./refusal.ts";

/** A command can be run as it is. Advice is for a person to act on. */
export interface Fix {
  readonly kind: "command" | "advice";
  readonly text: string;
}

type Explained = [fact: string, fix: Fix];

const advice = (text: string): Fix => ({ kind: "advice", text });

/** Commands get pasted into a shell, and some of their words come from pod specs. */
const quoted = (word: string): string => (/^[\w./:=-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

const kubectl = (...words: string[]): Fix => ({ kind: "command", text: ["kubectl", ...words.map(quoted)].join(" ") });

/** A value of the label that meets the requirement; undefined to remove the label. */
function valueMeeting({ requirement: { operator, values = [] } }: Unmet): string | undefined {
  const [first = ""] = values;
  if (operator === "NotIn" || operator === "DoesNotExist") return undefined;
  if (operator === "Gt" || operator === "Lt") return String(Number(first) + (operator === "Gt" ? 1 : -1));
  return operator === "Exists" ? "true" : first;
}

function labelEdit(unmet: Unmet): string {
  const value = valueMeeting(unmet);
  return value === undefined ? `${unmet.requirement.key}-` : `${unmet.requirement.key}=${value}`;
}

function explainPlacement(node: string, unmet: readonly Unmet[]): Explained {
  if (unmet.length === 0)
    return ["its node affinity matches no node", advice("recreate the pod with an affinity that can be met")];
  const facts = unmet.map(({ requirement, actual }) => {
    const found = actual === undefined ? "no such label" : `${requirement.key}=${actual}`;
    return `it requires ${describeRequirement(requirement)}, and the node has ${found}`;
  });
  if (unmet.every(kubeletMayRestore)) facts.push("the kubelet may write that label back in time");
  if (unmet.some(({ isField }) => isField)) return [facts.join("; "), advice("move the pod to the node it names")];
  const overwrite = unmet.some((item) => item.actual !== undefined && valueMeeting(item) !== undefined);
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
}: Extract<Cause, { kind: "resource" }>): Explained {
  const show = (amount: number) => formatAmount(name, amount);
  const rivals = doubt === "order" ? "pods as old or older" : "older pods";
  const others = used > 0 ? `, of which ${rivals} take ${show(used)}` : "";
  const fact = `it requests ${show(requested)} of ${name}, and the node has ${show(allocatable)} allocatable${others}`;
  const caveat = {
    order: "; the kubelet's order decides which is refused",
    writer: "; that is harmless if a device plugin writes this name, and nothing says whether one does",
    none: "",
  }[doubt ?? "none"];
  const raise = isExtendedName(name)
    ? `advertise at least ${show(requested + used)} of ${name}`
    : `raise the node's allocatable ${name}`;
  return [fact + caveat, advice(`${raise}, or move the pod first`)];
}

function explainCause(node: string, cause: Cause): Explained {
  switch (cause.kind) {
    case "resource":
      return explainShortage(cause);
    case "placement":
      return explainPlacement(node, cause.unmet);
    case "port":
      return [
        `host port ${cause.port.port}/${cause.port.protocol} is also taken by ${podId(cause.holder)}`,
        advice("move one of the two pods first"),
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
        advice(`raise the node's allocatable ${cause.name}, or move a pod first`),
      ];
  }
}

/** What is wrong and how to fix it, as a command where there is one. */
export function explain(node: string, { pod, cause }: Refusal): { fact: string; fix: Fix; message: string } {
  const [why, fix] = explainCause(node, cause);
  const fact = pod.hasOwner || pod.static ? why : `${why}; it has no owner, so nothing will recreate it`;
  return { fact, fix, message: `${fact}. Cure: ${fix.text}` };
}
