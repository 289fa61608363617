import { type Policy, selects, type ValidPolicy } from "../../api/policy.ts";
import type { Node } from "../../model/node.ts";
import { budgetOf, takesBudget } from "../../plan/index.ts";

/** The nodes of one version of a policy. */
interface Pool {
  readonly selected: Set<string>;
  /** Those that found no room, in the order in which they asked. */
  readonly waiting: Set<string>;
}

/**
 * Keeps to each policy's `maxNodes`. The nodes' own records are the count, so a new leader needs nothing of the old one.
 * A node is closed in two writes, its record and then its taint, and the budget is asked before each.
 */
export class GateBudget {
  /** Every node that may count. */
  readonly #closed = new Set<string>();
  /** Those that were given room, and whose writes may not have come back yet. */
  readonly #reserved = new Set<string>();
  /** Those that were told of room. One that turns out not to need it hands it on. */
  readonly #woken = new Set<string>();
  readonly #pools = new Map<ValidPolicy, Pool>();

  constructor(
    private readonly nodes: { readonly items: ReadonlyMap<string, Node> },
    private readonly onRoom: (name: string) => void,
  ) {}

  /** Gives the names of those policies that have no room to close the node. Any other now holds it a place. */
  ask({ name }: Node, policies: readonly ValidPolicy[]): string[] {
    // A label may have come with the reply to a request, of which no listener is told.
    this.#note(name);
    const full = policies.filter((policy) => this.#roomOf(policy, name) <= 0);
    for (const policy of full) this.#poolOf(policy).waiting.add(name);
    if (full.length < policies.length) for (const names of [this.#closed, this.#reserved]) names.add(name);
    return full.map((policy) => policy.name);
  }

  /** For a node that has nothing left to be written, or is gone. */
  settled(name: string): void {
    this.#reserved.delete(name);
    this.#note(name, this.#woken.delete(name));
  }

  onNode(name: string): void {
    if (this.nodes.items.has(name)) this.#note(name);
    else this.settled(name);
  }

  /** Forgets the policies that have changed or gone. Their nodes are planned again, and ask anew. */
  keepOnly(policies: readonly Policy[]): void {
    for (const policy of this.#pools.keys()) if (!policies.includes(policy)) this.#pools.delete(policy);
  }

  #note(name: string, wasWoken = false): void {
    const node = this.nodes.items.get(name);
    let mayHaveRoom = wasWoken;
    if (this.#reserved.has(name) || (node && takesBudget(node))) this.#closed.add(name);
    else if (this.#closed.delete(name)) mayHaveRoom = true;
    for (const [policy, { selected, waiting }] of this.#pools) {
      const isSelected = node !== undefined && selects(policy, node);
      if (isSelected === selected.has(name)) continue;
      if (isSelected) selected.add(name);
      else for (const names of [selected, waiting]) names.delete(name);
      mayHaveRoom = true;
    }
    if (mayHaveRoom) this.#wakeWaiting();
  }

  /** Wakes no more nodes than there is room for. */
  #wakeWaiting(): void {
    for (const [policy, { waiting }] of this.#pools) {
      let room = waiting.size > 0 ? this.#roomOf(policy) : 0;
      for (const name of waiting) {
        if (room-- <= 0) break;
        waiting.delete(name);
        this.#woken.add(name);
        this.onRoom(name);
      }
    }
  }

  #poolOf(policy: ValidPolicy): Pool {
    const selected = () => [...this.nodes.items.values()].filter((node) => selects(policy, node));
    const pool = this.#pools.get(policy) ?? {
      selected: new Set(selected().map(({ name }) => name)),
      waiting: new Set(),
    };
    this.#pools.set(policy, pool);
    return pool;
  }

  /** How many more nodes the policy may close. The asker's own place does not count against it. */
  #roomOf(policy: ValidPolicy, asker?: string): number {
    const whileRunning = policy.spec.gate?.whileRunning;
    if (!whileRunning) return 0;
    const { selected } = this.#poolOf(policy);
    const closed = [...this.#closed].filter((name) => name !== asker && selected.has(name));
    return budgetOf(whileRunning, selected.size) - closed.length;
  }
}
