import { isDeepStrictEqual } from "node:util";
import { POLICIES, type Policy, selects } from "../../api/policy.ts";
import type { PolicyStatus } from "../../api/status.ts";
import { backoffMs, pause } from "../../kube/backoff.ts";
import { type KubeClient, MERGE } from "../../kube/client.ts";
import { errorFields, tolerate } from "../../kube/errors.ts";
import type { Log } from "../../telemetry/log.ts";
import type { Caches } from "../cache/caches.ts";
import type { NodeResult } from "../node/node-result.ts";
import { type PolicySummary, policyStatus, summarize } from "./summary.ts";

export interface StatusWriterOptions {
  readonly caches: Caches;
  readonly nodeResults: ReadonlyMap<string, NodeResult>;
  isActive(): boolean;
  /** The figures are about to change again, as in a mass repair. */
  isBusy(): boolean;
  fence(): void;
}

const TICK_MS = 200;
const PATIENCE_MS = 10_000;
/** How many policies may say "still in progress" in one pass. Each will need another write when it is done. */
const MOST_INTERIM_WRITES = 10;

/** Writes each policy's status when it differs, and holds back while the queue is busy. */
export class StatusWriter {
  #dirtySince: number | undefined;
  /** The policy versions that every node has been planned with. A node that joins later does not undo that. */
  #planned = new WeakSet<Policy>();

  constructor(
    private readonly client: KubeClient,
    private readonly log: Log,
    private readonly options: StatusWriterOptions,
  ) {}

  touch(): void {
    this.#dirtySince ??= performance.now();
  }

  /** For when the results have been thrown away. */
  reset(): void {
    this.#planned = new WeakSet();
    this.touch();
  }

  async run(stop: AbortSignal): Promise<void> {
    const { isActive, isBusy } = this.options;
    for (
      let failures = 0;
      !stop.aborted;
      await pause(failures > 0 ? backoffMs(failures, 500, 10_000) : TICK_MS, stop)
    ) {
      if (this.#dirtySince === undefined || !isActive()) continue;
      if (isBusy() && performance.now() - this.#dirtySince < PATIENCE_MS) continue;
      this.#dirtySince = undefined;
      failures = (await this.#writeAll()) ? 0 : failures + 1;
      if (failures > 0) this.touch();
    }
  }

  async #writeAll(): Promise<boolean> {
    const { caches, nodeResults, isActive } = this.options;
    const summaries = summarize(caches, nodeResults);
    for (const [policy, summary] of summaries) {
      summary.pending += this.#countUnplanned(policy);
      summary.staleKinds = caches.staleFor(policy);
    }
    let succeeded = true;
    let interim = 0;
    for (const [policy, summary] of summaries) {
      const stored = caches.policies.informer.items.get(policy.name);
      if (stored?.policy !== policy) continue;
      // Or it would be Ready for a moment before it stalls. The answer has every status looked at again.
      if (caches.recoveryRights.isUnknownFor(policy)) continue;
      const isInterim = summary.pending > 0 && summary.staleKinds.length === 0;
      // After a restart, the status that is there is better than a count of what has not been looked at again.
      if (isInterim && stored.status?.observedGeneration === policy.generation) continue;
      if (isInterim && ++interim > MOST_INTERIM_WRITES) {
        this.touch();
        continue;
      }
      await this.#write(policy, summary, stored.status, stored.resourceVersion).catch((error) => {
        succeeded = false;
        if (isActive())
          this.log.warn({ policy: policy.name, ...errorFields(error) }, "cannot write the policy's status");
      });
    }
    return succeeded;
  }

  #countUnplanned(policy: Policy): number {
    if (this.#planned.has(policy)) return 0;
    let count = 0;
    for (const node of this.options.caches.nodes.items.values()) {
      if (
        selects(policy, node) &&
        !this.options.nodeResults.get(node.name)?.results.some((result) => result.policy.name === policy.name)
      )
        count++;
    }
    if (count === 0) this.#planned.add(policy);
    return count;
  }

  async #write(
    policy: Policy,
    summary: PolicySummary,
    stored: PolicyStatus | undefined,
    resourceVersion: string,
  ): Promise<void> {
    const status = policyStatus(policy, summary, stored, this.options.caches.draNames, this.client.now());
    if (isDeepStrictEqual(status, stored)) return;
    // The status builds on the stored one. After a conflict the watch brings that, and all is summed up again.
    const body = { metadata: { uid: policy.uid, resourceVersion }, status };
    await this.client
      .json({
        verb: "patch",
        resource: POLICIES,
        name: policy.name,
        subresource: "status",
        contentType: MERGE,
        body,
        fence: this.options.fence,
      })
      .catch(tolerate(404, 409));
  }
}
