// An API server can store the guard's policies and never run them. So each is shown a kubelet's write, as a dry run.

import { randomUUID } from "node:crypto";
import { isLive, isValid, selects, type ValidPolicy } from "../../../api/policy.ts";
import { type KubeClient, STRATEGIC_MERGE } from "../../../kube/client.ts";
import { rulesOf } from "../../../kubelet/versions.ts";
import { own } from "../../../model/collections.ts";
import { isKubeletsOwn } from "../../../model/kubelet-names.ts";
import { isExtendedName } from "../../../model/names.ts";
import { isPaused, type Node, slimNode } from "../../../model/node.ts";
import { meets, type Requirement } from "../../../model/selector.ts";
import { carries } from "../../../plan/index.ts";
import type { Fleet } from "../../fleet.ts";
import { dryRun, kubeletOf } from "./dry-run.ts";
import { failed, passed, type Result, unproved } from "./result.ts";

interface Trial {
  readonly nodeName: string;
  readonly write: Parameters<typeof dryRun>[2];
  /** What the guard should do, to follow "it would" or "it did not". */
  readonly effect: string;
  readonly hasEffect: (stored: Node) => boolean;
}

const listedOn = (node: Node, list: "advertised" | "plugins"): string[] =>
  isPaused(node) ? [] : (own(node.annotations, `restock.dev/${list}`) ?? "").split(",").filter(isExtendedName);

const statusWrite = ({ name }: Node, resource: string, value: string, more = {}): Trial["write"] => ({
  verb: "patch",
  name,
  subresource: "status",
  contentType: STRATEGIC_MERGE,
  body: { status: { capacity: { [resource]: value }, allocatable: { [resource]: value }, ...more } },
});

function zeroTrial(node: Node): Trial | [] {
  const name = listedOn(node, "advertised").find((each) => node.allocatable.get(each) !== 0);
  if (!name) return [];
  return {
    nodeName: node.name,
    write: statusWrite(node, name, "0"),
    effect: `keep ${name} on ${node.name} when the kubelet writes 0`,
    hasEffect: (stored) => stored.allocatable.get(name) !== 0,
  };
}

function bootTrial(node: Node): Trial | [] {
  const advertised = listedOn(node, "advertised");
  const name = listedOn(node, "plugins").find((each) => !advertised.includes(each) && !isKubeletsOwn(node, each));
  const hasBootId = !node.boot.startsWith("/");
  if (!name || !hasBootId) return [];
  return {
    nodeName: node.name,
    write: statusWrite(node, name, "1", { nodeInfo: { bootID: "restock-check" } }),
    effect: `set ${name} to 0 when ${node.name} reboots`,
    hasEffect: (stored) => stored.allocatable.get(name) === 0,
  };
}

/** The fewest labels that a selector could accept. They come from no node, since a pool may be scaled to zero. */
const labelsFor = (selector: readonly Requirement[]): Record<string, string> =>
  Object.fromEntries(
    selector.flatMap(({ key, operator, values = [] }) => {
      const candidates = operator === "Exists" ? ["restock-check"] : values;
      const value = candidates.find((each) => selector.every((rule) => rule.key !== key || meets(rule, each)));
      return value === undefined ? [] : [[key, value]];
    }),
  );

function newNodeTrial(policy: ValidPolicy, stored: Fleet, nodes: readonly Node[], gates: boolean): Trial | [] {
  const nodeName = `restock-check-${randomUUID().slice(0, 8)}`;
  const { kubeletVersion = "" } = nodes.find((node) => selects(policy, node)) ?? nodes[0] ?? {};
  const metadata = { name: nodeName, labels: labelsFor(policy.selector) };
  const node = slimNode({ metadata });
  const { conditions = [], confirmedPlugins = [], servedByDra = [] } = stored.statuses.get(policy.name) ?? {};
  const isRejected = conditions.some(({ reason }) => reason === "InvalidPolicy");
  if (!isLive(policy) || isRejected || !selects(policy, node)) return [];

  const name = confirmedPlugins.find(
    (each) =>
      policy.spec.devicePlugins?.some((entry) => entry.name === each) &&
      !isKubeletsOwn(node, each) &&
      (!servedByDra.includes(each) || rulesOf(kubeletVersion).skipsOnlyDraResources),
  );
  const key = gates ? policy.spec.gate?.taintKey : undefined;
  if (!name && !key) return [];
  const additions = [name && `${name} at 0`, key && `the taint ${key}`].filter(Boolean);
  const status = { capacity: { pods: "1" }, allocatable: { pods: "1" }, nodeInfo: { kubeletVersion } };
  return {
    nodeName,
    write: { verb: "create", body: { metadata, status } },
    effect: `add ${additions.join(" and ")} to a new Node of the policy ${policy.name}`,
    hasEffect: (created) => (!name || created.allocatable.get(name) === 0) && (!key || carries(created, key)),
  };
}

const TURN_IT_ON =
  "turn on the API server's feature gate and admission plugin MutatingAdmissionPolicy, or set guard.enabled=false; " +
  "if the guard was installed or the API server started in the last 30 s, check again first";

/** One trial may be refused for a reason of its own, such as a label that no kubelet may set. */
const MOST_TRIALS = 5;

async function prove(client: KubeClient, check: string, trials: readonly Trial[], ifNone: string): Promise<Result> {
  let why = ifNone;
  for (const { nodeName, write, effect, hasEffect } of trials.slice(0, MOST_TRIALS)) {
    const outcome = await dryRun(client, kubeletOf(nodeName), write);
    if (outcome.kind === "untried") return unproved(check, outcome.why);
    if (outcome.kind === "refused") why = outcome.why;
    else if (hasEffect(outcome.node)) return passed(check, `a dry run shows that it would ${effect}`);
    else return failed(check, `the API server does not run the guard: in a dry run, it did not ${effect}`, TURN_IT_ON);
  }
  return unproved(check, why);
}

export const proveGuard = (
  client: KubeClient,
  nodes: readonly Node[],
  stored: Fleet,
  gatesNewNodes: boolean,
): Promise<Result[]> =>
  Promise.all([
    prove(client, "guard-keep-advertised", nodes.flatMap(zeroTrial), "no node has an advertised resource to try it on"),
    prove(client, "guard-strip-on-boot", nodes.flatMap(bootTrial), "no node has a policy's device plugin to try it on"),
    prove(
      client,
      "guard-new-node",
      stored.policies.filter(isValid).flatMap((policy) => newNodeTrial(policy, stored, nodes, gatesNewNodes)),
      "no policy has anything to add to a new Node yet",
    ),
  ]);
