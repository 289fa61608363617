// The two limits that span nodes. The nodes' own records are the count, so a new leader needs nothing of the old one.

import { daemonSetsNamedBy, isValid, type Policy, selects, type ValidPolicy } from "../../api/policy.ts";
import type { Node } from "../../model/node.ts";
import {
  budgetOf,
  countedRestarts,
  type PluginRestart,
  RESTART_WINDOW_MS,
  restartLimit,
  takesBudget,
} from "../../plan/index.ts";

type Nodes = { readonly items: ReadonlyMap<string, Node> };

/** The nodes that any of some policies select. */
interface Pool {
  readonly policies: readonly ValidPolicy[];
  readonly names: Set<string>;
}

/** Knows the nodes that a limit is a share of, and keeps that up to date node by node. */
abstract class Budget {
  readonly #pools = new Map<string, Pool>();

  constructor(protected readonly nodes: Nodes) {}

  /** Forgets the policies that have changed or gone. Their nodes are planned again, and ask anew. */
  keepOnly(policies: readonly Policy[]): void {
    for (const [key, pool] of this.#pools)
      if (!pool.policies.every((policy) => policies.includes(policy))) this.#pools.delete(key);
  }

  protected nodesOf(...policies: ValidPolicy[]): ReadonlySet<string> {
    const key = policies.map(({ name }) => name).join();
    const known = this.#pools.get(key);
    if (known?.policies.every((policy, index) => policy === policies[index])) return known.names;
    const selected = [...this.nodes.items.values()].filter((node) => policies.some((policy) => selects(policy, node)));
    const names = new Set(selected.map(({ name }) => name));
    this.#pools.set(key, { policies, names });
    return names;
  }

  /** Says whether the node has joined or left a pool. */
  protected track(name: string): boolean {
    const node = this.nodes.items.get(name);
    const changed = [...this.#pools.values()].filter(
      ({ policies, names }) => names.has(name) !== policies.some((policy) => node && selects(policy, node)),
    );
    for (const { names } of changed) if (!names.delete(name)) names.add(name);
    return changed.length > 0;
  }
}

/** Keeps to each policy's `maxNodes`. A node is closed in two writes, its record and then its taint, and asks before each. */
export class GateBudget extends Budget {
  /** Every node that may count. */
  readonly #closed = new Set<string>();
  /** Those that were given room, and whose writes may not have come back yet. */
  readonly #reserved = new Set<string>();
  /** Those that were told of room. One that turns out not to need it hands it on. */
  readonly #woken = new Set<string>();
  /** Those that found no room, in the order in which they asked. */
  readonly #waiting = new Map<ValidPolicy, Set<string>>();
  /** False until a node first asks, so that a cluster with no such gate reads no record for this. */
  #isCounting = false;

  constructor(
    nodes: Nodes,
    private readonly onRoom: (name: string) => void,
  ) {
    super(nodes);
  }

  /** Gives the names of those policies that have no room to close the node. Any other now holds it a place. */
  ask({ name }: Node, policies: readonly ValidPolicy[]): string[] {
    if (!this.#isCounting) {
      this.#isCounting = true;
      for (const each of this.nodes.items.keys()) this.#note(each);
    }
    // A label may have come with the reply to a request, of which no listener is told.
    this.#note(name);
    const full = policies.filter((policy) => this.#roomOf(policy, name) <= 0);
    for (const policy of full) this.#waiting.set(policy, (this.#waiting.get(policy) ?? new Set<string>()).add(name));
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

  override keepOnly(policies: readonly Policy[]): void {
    super.keepOnly(policies);
    for (const policy of this.#waiting.keys()) if (!policies.includes(policy)) this.#waiting.delete(policy);
  }

  #note(name: string, wasWoken = false): void {
    if (!this.#isCounting) return;
    const node = this.nodes.items.get(name);
    let mayHaveRoom = wasWoken;
    if (this.#reserved.has(name) || (node && takesBudget(node))) this.#closed.add(name);
    else if (this.#closed.delete(name)) mayHaveRoom = true;
    if (this.track(name) || mayHaveRoom) this.#wakeWaiting();
  }

  /** Wakes no more nodes than there is room for. */
  #wakeWaiting(): void {
    for (const [policy, waiting] of this.#waiting) {
      let room = waiting.size > 0 ? this.#roomOf(policy) : 0;
      for (const name of waiting) {
        if (room <= 0) break;
        waiting.delete(name);
        if (!this.nodesOf(policy).has(name)) continue;
        room--;
        this.#woken.add(name);
        this.onRoom(name);
      }
    }
  }

  /** How many more nodes the policy may close. The asker's own place does not count against it. */
  #roomOf(policy: ValidPolicy, asker?: string): number {
    const whileRunning = policy.spec.gate?.whileRunning;
    if (!whileRunning) return 0;
    const selected = this.nodesOf(policy);
    const closed = [...this.#closed].filter((name) => name !== asker && selected.has(name));
    return budgetOf(whileRunning, selected.size) - closed.length;
  }
}

interface Counted {
  /** As it was last seen. */
  readonly node: Node;
  /** Until when each DaemonSet's restart counts. */
  readonly until: Map<string, number>;
}

/** Places come free in bursts, and every waiting node is planned again for each that it is woken for. */
const LEAST_WAIT_MS = 30_000;
/** A node can forge its record, and must not be able to fill the memory with it. */
const MOST_PER_NODE = 64;

/**
 * Keeps `restartPlugins` to a tenth of a policy's nodes in any hour, and to a tenth of all the nodes for which policies
 * name the DaemonSet. Only time frees a place: not a node that is deleted, nor one that erases its record.
 */
export class RestartBudget extends Budget {
  /** By node. Undefined until the first restart is due, so that a cluster with none reads no record for this. */
  #counted: Map<string, Counted> | undefined;

  /** Gives the DaemonSets for which there is room, and holds them a place. For the others, `wakeAt` is when to ask again. */
  ask(
    node: Node,
    due: readonly PluginRestart[],
    all: readonly Policy[],
    now: number,
  ): { allowed: string[]; wakeAt: number | undefined } {
    this.#refresh(now);
    const allowed: string[] = [];
    let wakeAt: number | undefined;
    for (const { daemonSet, policies } of due) {
      const naming = all.filter(isValid).filter((policy) => daemonSetsNamedBy(policy).includes(daemonSet));
      const roomAt = Math.max(
        this.#roomAt(naming, [daemonSet], node.name, now),
        ...policies.map((policy) => this.#roomAt([policy], daemonSetsNamedBy(policy), node.name, now)),
      );
      if (roomAt > now) wakeAt = Math.min(wakeAt ?? Infinity, Math.max(roomAt, now + LEAST_WAIT_MS));
      else {
        allowed.push(daemonSet);
        this.#count(node, daemonSet, now + RESTART_WINDOW_MS);
      }
    }
    return { allowed, wakeAt };
  }

  /** Takes in what a node's record says. */
  onNode(name: string, now: number): void {
    this.track(name);
    const node = this.nodes.items.get(name);
    if (!this.#counted || !node) return;
    for (const [daemonSet, until] of countedRestarts(node, now)) {
      const isFull = (this.#counted.get(node.name)?.until.size ?? 0) >= MOST_PER_NODE;
      if (until > now && !isFull) this.#count(node, daemonSet, until);
    }
  }

  #count(node: Node, daemonSet: string, at: number): void {
    const until = this.#counted?.get(node.name)?.until ?? new Map<string, number>();
    this.#counted?.set(node.name, { node, until: until.set(daemonSet, Math.max(at, until.get(daemonSet) ?? 0)) });
  }

  #refresh(now: number): void {
    if (!this.#counted) {
      this.#counted = new Map();
      for (const name of this.nodes.items.keys()) this.onNode(name, now);
    }
    for (const [name, { until }] of this.#counted) {
      for (const [daemonSet, at] of until) if (at <= now) until.delete(daemonSet);
      if (until.size === 0) this.#counted.delete(name);
    }
  }

  /** When these policies' nodes have room for one more restart. The asker's own place does not count against it. */
  #roomAt(policies: ValidPolicy[], daemonSets: readonly string[], asker: string, now: number): number {
    const ends = [...(this.#counted?.values() ?? [])]
      .filter(({ node }) => node.name !== asker && policies.some((policy) => selects(policy, node)))
      .map(({ until }) => Math.max(now, ...daemonSets.map((daemonSet) => until.get(daemonSet) ?? 0)))
      .sort((a, b) => b - a);
    // The asker is among the nodes, even if it has just gone from the cache.
    return ends[restartLimit(this.nodesOf(...policies).size || 1) - 1] ?? now;
  }
}
