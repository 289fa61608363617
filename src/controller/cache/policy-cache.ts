import { isDeepStrictEqual } from "node:util";
import { withExpressions } from "../../api/expression.ts";
import { isValid, POLICIES, type Policy, parsePolicy, type RawPolicy } from "../../api/policy.ts";
import { DEFAULT_RELEASE_SECONDS } from "../../api/schema.ts";
import type { PolicyStatus } from "../../api/status.ts";
import type { KubeClient } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import { Informer } from "../../kube/informer.ts";
import { list } from "../../kube/list.ts";
import type { Node } from "../../model/node.ts";
import { claimsOn, type PlanInput } from "../../plan/index.ts";
import type { Log } from "../../telemetry/log.ts";

interface StoredPolicy {
  readonly uid: string;
  readonly resourceVersion: string;
  readonly revision: string;
  /** The same object for as long as the spec is the same, so identity tells which version a plan saw. */
  readonly policy: Policy;
  readonly status: PolicyStatus | undefined;
}

export interface PolicyListener {
  onPolicy(before: Policy | undefined, after: Policy | undefined): void;
  /** Someone, perhaps restock, has written a policy's status. */
  onPolicyStatus(): void;
  onCacheState(): void;
}

/** With the spec itself, because a restored etcd hands out the same generation twice. */
const revisionOf = ({ metadata: { uid, generation }, spec }: RawPolicy): string =>
  JSON.stringify([uid, generation, spec]);

/** The parts of a status that plans depend on. */
const inPlans = (stored: StoredPolicy | undefined) => {
  const hasRollouts = stored && isValid(stored.policy) && !!stored.policy.spec.rolloutSeconds;
  return [stored?.status?.confirmedPlugins, hasRollouts && stored.status?.edits];
};

export class PolicyCache {
  readonly informer: Informer<RawPolicy, StoredPolicy>;
  readonly #client: KubeClient;
  #all: readonly Policy[] | undefined;
  #statuses: PlanInput["statuses"] | undefined;
  #check: { startedAt: number; done: Promise<void> } | undefined;
  #lacksCrd = false;
  /** For an hour after a missing CRD has come back: the names of the policies that have come back too. */
  #returned: Set<string> | undefined;
  #returnTimer: NodeJS.Timeout | undefined;

  constructor(
    client: KubeClient,
    log: Log,
    private readonly listener: PolicyListener,
  ) {
    this.#client = client;
    this.informer = new Informer(client, log, {
      resource: POLICIES,
      keyBy: "name",
      slim: (raw: RawPolicy): StoredPolicy => {
        const { name, uid = "", resourceVersion = "" } = raw.metadata;
        const known = this.informer.items.get(name);
        const revision = revisionOf(raw);
        const policy = known?.revision === revision ? known.policy : withExpressions(parsePolicy(raw));
        return { uid, resourceVersion, revision, policy, status: raw.status };
      },
      onChange: (before, after) => {
        this.#setLacksCrd(false);
        if (after) this.#returned?.add(after.policy.name);
        const isSameSpec = before?.policy === after?.policy;
        if (isSameSpec && isDeepStrictEqual(inPlans(before), inPlans(after))) return listener.onPolicyStatus();
        this.#all = undefined;
        this.#statuses = undefined;
        listener.onPolicy(before?.policy, after?.policy);
      },
      onState: () => {
        if (this.informer.missing || this.informer.isCurrent) this.#setLacksCrd(this.informer.missing);
        listener.onCacheState();
      },
    });
  }

  /** With no CRD there is no policy, though the watch may have ended before it showed each deletion. */
  get lacksCrd(): boolean {
    return this.#lacksCrd;
  }

  get all(): readonly Policy[] {
    this.#all ??= this.#stored.map(({ policy }) => policy);
    return this.#all;
  }

  /**
   * No release falls due while the CRD is missing. Nor does one just after it is back, or putting it back would
   * withdraw everything in the moment before the policies are applied.
   */
  holdsReleasesOn(node: Node): boolean {
    const returned = this.#returned;
    return this.#lacksCrd || (returned !== undefined && claimsOn(node).some(({ policy }) => !returned.has(policy)));
  }

  get statuses(): PlanInput["statuses"] {
    this.#statuses ??= new Map([...this.informer.items].map(([name, { status }]) => [name, status]));
    return this.#statuses;
  }

  /**
   * Throws unless the cache has matched the API server at some moment after `since`. Nodes and policies come over
   * separate watches, so a node's new label can arrive before the policy edit that preceded it. Acting on that would
   * remove a resource that was declared all along. One list serves every caller that was already waiting.
   */
  async confirm(since: number): Promise<void> {
    while (this.#check && this.#check.startedAt < since) {
      const stale = this.#check;
      await stale.done.catch(() => {});
      if (this.#check === stale) this.#check = undefined;
    }
    this.#check ??= { startedAt: performance.now(), done: this.#compare() };
    const check = this.#check;
    try {
      await check.done;
    } catch (error) {
      if (this.#check === check) this.#check = undefined;
      if (!hasStatus(error, 404)) throw error;
      if (!this.#lacksCrd) this.informer.noteMissing(error);
    }
  }

  get #stored(): StoredPolicy[] {
    return this.#lacksCrd ? [] : [...this.informer.items.values()];
  }

  #setLacksCrd(lacksCrd: boolean): void {
    if (lacksCrd === this.#lacksCrd) return;
    this.#lacksCrd = lacksCrd;
    this.#all = undefined;
    clearTimeout(this.#returnTimer);
    if (lacksCrd) return;
    this.#returned = new Set(this.informer.items.keys());
    this.#returnTimer = setTimeout(() => {
      this.#returned = undefined;
      this.listener.onCacheState();
    }, DEFAULT_RELEASE_SECONDS * 1000).unref();
  }

  async #compare(): Promise<void> {
    const { items } = await list(this.#client, { resource: POLICIES }, revisionOf);
    const cached = new Set(this.#stored.map(({ revision }) => revision));
    if (items.length === cached.size && items.every((revision) => cached.has(revision))) return;
    this.informer.relist();
    throw new Error("restock's copy of the policies is out of date, so nothing is removed yet");
  }
}
