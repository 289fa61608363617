import { pause } from "../../kube/backoff.ts";
import type { KubeClient } from "../../kube/client.ts";
import { ApiError } from "../../kube/errors.ts";
import { removePod } from "../../kube/pods.ts";
import { TokenBucket } from "../../kube/token-bucket.ts";
import type { Node } from "../../model/node.ts";
import type { Pod } from "../../model/pod.ts";
import { messageOf } from "../../model/text.ts";
import { notRecovered, type PlanInput, type PolicyProblem, type Recovery } from "../../plan/index.ts";
import type { Caches } from "../cache/caches.ts";
import type { Announcer } from "./announcer.ts";

/** The removals, of one kind, of one owner's pods from one node. */
interface Round {
  readonly owner: string;
  readonly action: Recovery["action"];
  readonly resource: string;
  /** The UIDs of the owner's pods that were on the node when it began. Any other is a replacement. */
  readonly originals: ReadonlySet<string>;
  /** Those that have landed, or may have. */
  removals: number;
}

const ownerOf = ({ namespace, replacedBy }: Pod): string => `${namespace}/${replacedBy}`;

const bootOf = ({ uid, boot }: Node): string => `${uid}/${boot}`;

const runsWithDevice = ({ stage, containers }: Pod, resource: string): boolean =>
  stage === "running" && containers.some(({ devices }) => devices.includes(resource));

/**
 * Keeps a node that fails all of an owner's pods from having them removed in a loop. Once one has been removed, the
 * replacements are spared until one of them has worked or the node boots. No clock has a part in that.
 */
class LoopGuard {
  readonly #byNode = new Map<string, { readonly boot: string; rounds: Round[] }>();

  /** Ends the node's rounds in which a replacement has got its device. */
  review(node: Node, pods: readonly Pod[]): void {
    const hasHelped = ({ owner, resource, originals }: Round) =>
      pods.some((pod) => ownerOf(pod) === owner && !originals.has(pod.uid) && runsWithDevice(pod, resource));
    this.#end(node.name, hasHelped);
  }

  /**
   * Ends the deletions' rounds that this pod has shown to be no loop, and gives their nodes. A refused pod may be replaced
   * on any node, unless it is a DaemonSet's.
   */
  podStarted(pod: Pod): string[] {
    const names = pod.ownerKind === "DaemonSet" ? [pod.nodeName] : [...this.#byNode.keys()];
    const owner = ownerOf(pod);
    return names.filter((name) => this.#end(name, (round) => round.action === "delete" && round.owner === owner));
  }

  spares(node: Node, recovery: Recovery): boolean {
    return this.#roundOf(node, recovery)?.originals.has(recovery.pod.uid) === false;
  }

  /** Counts a removal before it is sent, since its reply may be lost. Gives a function to call if it did not land. */
  count(node: Node, recovery: Recovery, pods: readonly Pod[]): () => void {
    const round = this.#roundOf(node, recovery) ?? this.#begin(node, recovery, pods);
    round.removals++;
    return () => {
      if (--round.removals === 0) this.#end(node.name, (each) => each === round);
    };
  }

  /** Forgets the nodes that have gone or booted. */
  sweep(nodes: ReadonlyMap<string, Node>): void {
    for (const [name, { boot }] of this.#byNode) {
      const node = nodes.get(name);
      if (!node || bootOf(node) !== boot) this.#byNode.delete(name);
    }
  }

  #roundsOn(node: Node): Round[] {
    const known = this.#byNode.get(node.name);
    return known?.boot === bootOf(node) ? known.rounds : [];
  }

  #roundOf(node: Node, { pod, action }: Recovery): Round | undefined {
    return this.#roundsOn(node).find((round) => round.owner === ownerOf(pod) && round.action === action);
  }

  #begin(node: Node, { pod, action, resource }: Recovery, pods: readonly Pod[]): Round {
    const owner = ownerOf(pod);
    const originals = new Set(pods.filter((each) => ownerOf(each) === owner).map(({ uid }) => uid));
    const round = { owner, action, resource, originals, removals: 0 };
    this.#byNode.set(node.name, { boot: bootOf(node), rounds: [...this.#roundsOn(node), round] });
    return round;
  }

  #end(name: string, isOver: (round: Round) => boolean): boolean {
    const known = this.#byNode.get(name);
    if (!known?.rounds.some(isOver)) return false;
    known.rounds = known.rounds.filter((round) => !isOver(round));
    if (known.rounds.length === 0) this.#byNode.delete(name);
    return true;
  }
}

export interface RecovererParts {
  readonly client: KubeClient;
  readonly caches: Caches;
  readonly announcer: Announcer;
  fence(): void;
  /** A request has ended, or another may be made. */
  replan(nodeName: string): void;
}

export interface Recovering {
  /** What stands in the way of the removals that were not started. */
  readonly problems: readonly PolicyProblem[];
  /** On the monotonic clock. */
  readonly wakeAt: number | undefined;
}

const RETRY_AFTER_MS = 10_000;
/** Half the rate of removals, so that the pods that a disruption budget blocks leave room for the rest. */
const RETRY_EVERY_MS = 2000;

const SPARED = "restock already removed the pod that it replaces, and that did not help";

/** The node's record keeps a plugin from being restarted in a loop. */
const isGuarded = ({ daemonSet }: Recovery): boolean => daemonSet === undefined;

interface Attempt {
  readonly nodeName: string;
  /** When it may join the line for a retry, on the monotonic clock; "now" once its turn has come. */
  retryAt: number | "now";
  /** What the API server had against it. */
  readonly refusal: string | undefined;
}

/** Removes the pods that a plan has picked. Its requests run beside the reconciles, so that no strip waits for one. */
export class Recoverer {
  readonly #bucket = new TokenBucket(10, 1);
  readonly #guard = new LoopGuard();
  /** By the pod's UID, the one that was tried longest ago first. */
  readonly #attempts = new Map<string, Attempt>();

  constructor(private readonly parts: RecovererParts) {}

  /** Starts what may be started now. */
  recover({ node, pods, refused = [] }: PlanInput, recoveries: readonly Recovery[]): Recovering {
    const active = pods.items ?? [];
    const problems: PolicyProblem[] = [];
    let wakeAt: number | undefined;
    this.#guard.review(node, active);
    for (const each of recoveries.filter(({ action }) => this.parts.caches.recoveryRights.allows(action))) {
      const { retryAt = "now", refusal } = this.#attempts.get(each.pod.uid) ?? {};
      const obstacle = isGuarded(each) && this.#guard.spares(node, each) ? SPARED : refusal;
      if (obstacle !== undefined) problems.push(...notRecovered(each, obstacle));
      if (obstacle === SPARED || retryAt !== "now") continue;
      if (this.#bucket.take()) void this.#remove(node, each, [...active, ...refused], refusal);
      // At random, so that the nodes of a fleet do not all come back for the same token.
      else wakeAt ??= performance.now() + 1000 + Math.random() * 4000;
    }
    return { problems, wakeAt };
  }

  onPodStarted(pod: Pod): void {
    for (const name of this.#guard.podStarted(pod)) this.parts.replan(name);
  }

  /** Gives the pods that are still there their turns at a retry, and forgets the rest. */
  async run(stop: AbortSignal): Promise<void> {
    const { caches, replan } = this.parts;
    for (; !stop.aborted; await pause(RETRY_EVERY_MS, stop)) {
      this.#guard.sweep(caches.nodes.items);
      for (const uid of this.#attempts.keys()) if (!caches.hasPod(uid)) this.#attempts.delete(uid);
      const now = performance.now();
      const next = [...this.#attempts.values()].find(({ retryAt }) => retryAt !== "now" && retryAt <= now);
      if (!next) continue;
      next.retryAt = "now";
      replan(next.nodeName);
    }
  }

  async #remove(node: Node, each: Recovery, pods: readonly Pod[], lastRefusal: string | undefined): Promise<void> {
    const { client, announcer, fence, replan } = this.parts;
    const { uid } = each.pod;
    this.#attempts.set(uid, { nodeName: node.name, retryAt: Infinity, refusal: lastRefusal });
    const uncount = isGuarded(each) ? this.#guard.count(node, each, pods) : undefined;
    let refusal: string | undefined;
    try {
      if (await removePod(client, each.action, each.pod, fence)) announcer.recovered(node, each);
    } catch (error) {
      refusal = messageOf(error);
      if (refusal !== lastRefusal) announcer.notRecovered(node, each, error);
      // After any other error, the pod may have been removed all the same.
      if (error instanceof ApiError && error.status < 500) {
        uncount?.();
        this.#bucket.giveBack();
      }
    }
    this.#attempts.delete(uid);
    this.#attempts.set(uid, { nodeName: node.name, retryAt: performance.now() + RETRY_AFTER_MS, refusal });
    replan(node.name);
  }
}
