import type { KubeClient } from "../../kube/client.ts";
import { removePod } from "../../kube/pods.ts";
import { TokenBucket } from "../../kube/token-bucket.ts";
import type { Node } from "../../model/node.ts";
import { messageOf } from "../../model/text.ts";
import type { PolicyProblem } from "../../plan/problem.ts";
import type { Recovery } from "../../plan/state/recoverable.ts";
import { notRecovered } from "../../plan/steps/recovery.ts";
import type { RecoveryRights } from "../cache/recovery-rights.ts";
import type { Announcer } from "./announcer.ts";

export interface RecovererParts {
  readonly client: KubeClient;
  readonly rights: RecoveryRights;
  readonly announcer: Announcer;
  fence(): void;
  /** A request has ended, so the node's result may have changed. */
  onAnswer(nodeName: string): void;
}

const RETRY_MS = 10_000;
/** How long the replacements of removed pods are left alone, if they fail in the same boot of the same node. */
const SPARED_MS = 3_600_000;

interface Attempt {
  readonly retryAt: number;
  /** What the API server had against it. */
  readonly refusal?: string | undefined;
}

/** Removes the pods that a plan has picked. Its requests run beside the reconciles, so that no strip waits for one. */
export class Recoverer {
  readonly #bucket = new TokenBucket(10, 1);
  /** By the pod's UID. */
  readonly #attempts = new Map<string, Attempt>();
  /** When an owner's pods began to be removed, in one boot of one node. */
  readonly #rounds = new Map<string, number>();

  constructor(private readonly parts: RecovererParts) {}

  /** Starts what may be started now. Gives what stands in the way of the rest, and when to come back. */
  recover(node: Node, recoveries: readonly Recovery[], now: number): { problems: PolicyProblem[]; wakes: number[] } {
    const problems: PolicyProblem[] = [];
    const wakes: number[] = [];
    for (const each of recoveries.filter(({ action }) => this.parts.rights.allows(action))) {
      const { pod } = each;
      const round = JSON.stringify([node.uid, node.boot, pod.namespace, pod.replacedBy]);
      const beganAt = this.#rounds.get(round) ?? Infinity;
      const { retryAt = 0, refusal } = this.#attempts.get(pod.uid) ?? {};
      if (refusal !== undefined) problems.push(...notRecovered(each, refusal));

      if (pod.createdAt > beganAt) {
        problems.push(
          ...notRecovered(each, "it came after restock had removed another of its owner's, so that did not help"),
        );
        wakes.push(Math.max(beganAt + SPARED_MS, now + RETRY_MS));
      } else if (now < retryAt) wakes.push(retryAt);
      // At random, so that the nodes of a fleet do not all come back for the same token.
      else if (!this.#bucket.take()) wakes.push(now + 1000 + Math.random() * 4000);
      else void this.#remove(node, each, round, refusal);
    }
    return { problems, wakes };
  }

  sweep(now: number): void {
    for (const [uid, { retryAt }] of this.#attempts) if (now > retryAt + SPARED_MS) this.#attempts.delete(uid);
    for (const [round, at] of this.#rounds) if (now > at + SPARED_MS) this.#rounds.delete(round);
  }

  async #remove(node: Node, each: Recovery, round: string, lastRefusal: string | undefined): Promise<void> {
    const { client, announcer, fence, onAnswer } = this.parts;
    const startedAt = Date.now();
    this.#attempts.set(each.pod.uid, { retryAt: startedAt + 2 * RETRY_MS, refusal: lastRefusal });
    let refusal: string | undefined;
    try {
      if (await removePod(client, each.action, each.pod, fence)) {
        if (!this.#rounds.has(round)) this.#rounds.set(round, startedAt);
        announcer.recovered(node, each);
      }
    } catch (error) {
      refusal = messageOf(error);
      if (refusal !== lastRefusal) announcer.notRecovered(node, each, error);
    }
    this.#attempts.set(each.pod.uid, { retryAt: Date.now() + RETRY_MS, refusal });
    onAnswer(node.name);
  }
}
