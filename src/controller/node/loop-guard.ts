import type { Node } from "../../model/node.ts";
import type { Pod } from "../../model/pod.ts";
import type { Recovery } from "../../plan/index.ts";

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
export class LoopGuard {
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
