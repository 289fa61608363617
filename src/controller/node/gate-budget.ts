import { isDeepStrictEqual } from "node:util";
import { selects, type ValidPolicy } from "../../api/policy.ts";
import type { Node } from "../../model/node.ts";
import { budgetOf, takesBudget } from "../../plan/state/running-gate.ts";

/**
 * Keeps to each policy's `maxNodes`. The nodes' own records are the count, so a new leader needs nothing of the old one.
 * A node is closed in two writes, its record and then its taint, and the budget is asked before each.
 */
export class GateBudget {
  /** Every node that may count. */
  readonly #closed = new Set<string>();
  /** Those that were given room, and whose writes may not have come back yet. */
  readonly #reserved = new Set<string>();
  readonly #waiting = new Set<string>();
  #matched = new WeakMap<ValidPolicy, number>();

  constructor(
    private readonly nodes: { readonly items: ReadonlyMap<string, Node> },
    private readonly onRoom: (name: string) => void,
  ) {}

  /** Gives the names of those policies that have no room to close the node. Any other now holds it a place. */
  ask(node: Node, policies: readonly ValidPolicy[]): string[] {
    const full = policies.filter((policy) => !this.#hasRoom(policy, node));
    if (full.length > 0) this.#waiting.add(node.name);
    if (full.length < policies.length) for (const names of [this.#closed, this.#reserved]) names.add(node.name);
    return full.map(({ name }) => name);
  }

  /** For a node that has nothing left to be written. */
  settled(name: string): void {
    this.#reserved.delete(name);
    if (this.#closed.has(name)) this.#note(name);
  }

  onNode(before: Node | undefined, after: Node | undefined): void {
    if (!isDeepStrictEqual(before?.labels, after?.labels)) {
      this.#matched = new WeakMap();
      this.#wakeWaiting();
    }
    if (before && !after) this.#reserved.delete(before.name);
    this.#note((after ?? before)?.name ?? "");
  }

  #note(name: string): void {
    const node = this.nodes.items.get(name);
    if (this.#reserved.has(name) || (node && takesBudget(node))) this.#closed.add(name);
    else if (this.#closed.delete(name)) this.#wakeWaiting();
  }

  #wakeWaiting(): void {
    for (const name of this.#waiting) this.onRoom(name);
    this.#waiting.clear();
  }

  #hasRoom(policy: ValidPolicy, { name }: Node): boolean {
    const whileRunning = policy.spec.gate?.whileRunning;
    const selected = (names: Iterable<string>) =>
      [...names].filter((each) => {
        const node = this.nodes.items.get(each);
        return node && selects(policy, node);
      });
    const matched = this.#matched.get(policy) ?? selected(this.nodes.items.keys()).length;
    this.#matched.set(policy, matched);
    const others = selected(this.#closed).filter((other) => other !== name);
    return whileRunning !== undefined && others.length < budgetOf(whileRunning, matched);
  }
}
