import type { V1Lease } from "@kubernetes/client-node";
import type { Raw } from "../model/wire.ts";
import type { Log } from "../telemetry/log.ts";
import { pause } from "./backoff.ts";
import type { KubeClient } from "./client.ts";
import { errorFields, hasStatus, tolerate } from "./errors.ts";
import { LEASES } from "./resources.ts";
import { microTime } from "./time.ts";

export const LEASE_NAME = "restock";
export const LEASE_SECONDS = 15;
const RETRY_MS = 2000;
const RENEW_DEADLINE_MS = 10_000;
const REQUEST_TIMEOUT_MS = 3000;

export type Lease = Raw<V1Lease>;

export const readLease = (client: KubeClient, namespace: string, signal?: AbortSignal): Promise<Lease | undefined> =>
  client
    .json<Lease>({ verb: "get", resource: LEASES, namespace, name: LEASE_NAME, timeoutMs: REQUEST_TIMEOUT_MS, signal })
    .catch(tolerate(404));

export interface ElectorOptions {
  readonly namespace: string;
  readonly identity: string;
  onChange(leading: boolean): void;
}

/**
 * Leader election. No time in the Lease is ever compared with the local clock: it has expired when its record has not
 * changed for its duration on this process's monotonic clock.
 */
export class Elector {
  #leading = false;
  /** When the last successful renewal was sent, which is before any standby can have seen it. */
  #renewedAt = -Infinity;
  #observed: { record: string; expiresAt: number } | undefined;

  constructor(
    private readonly client: KubeClient,
    private readonly log: Log,
    private readonly options: ElectorOptions,
  ) {}

  /** Asked before every write, and so false at once in a process that wakes from a freeze. */
  get isLeader(): boolean {
    return this.#leading && performance.now() - this.#renewedAt < RENEW_DEADLINE_MS;
  }

  async run(stop: AbortSignal): Promise<void> {
    while (!stop.aborted) {
      const startedAt = performance.now();
      try {
        await this.#attempt(stop);
      } catch (error) {
        if (!stop.aborted && !hasStatus(error, 409))
          this.log.warn(errorFields(error), "cannot take or renew the lease");
      }
      if (!this.isLeader) this.#setLeading(false);
      const expiry = this.#observed?.expiresAt ?? 0;
      const next = Math.min(startedAt + RETRY_MS, expiry > startedAt ? expiry : Infinity);
      await pause(Math.max(10, next - performance.now()), stop);
    }
  }

  /** Lets a standby take over at once. The caller must have stopped writing. */
  async release(): Promise<void> {
    this.#leading = false;
    try {
      const lease = await readLease(this.client, this.options.namespace);
      if (lease?.spec?.holderIdentity !== this.options.identity) return;
      await this.#write(lease, { ...lease.spec, holderIdentity: "", leaseDurationSeconds: 1 });
      this.log.info("released the lease");
    } catch (error) {
      this.log.warn(errorFields(error), "cannot release the lease; it will expire");
    }
  }

  async #attempt(stop: AbortSignal): Promise<void> {
    const { namespace, identity } = this.options;
    const lease = await readLease(this.client, namespace, stop);
    const spec = lease?.spec ?? {};
    const isMine = spec.holderIdentity === identity;
    if (spec.holderIdentity && !isMine) {
      this.#setLeading(false);
      const record = JSON.stringify(spec);
      if (!this.#observed) this.log.info({ leader: spec.holderIdentity }, "standing by");
      if (this.#observed?.record !== record)
        this.#observed = { record, expiresAt: performance.now() + (spec.leaseDurationSeconds ?? LEASE_SECONDS) * 1000 };
    }
    // A Lease that was deleted under its holder is waited out too, since the holder may not know yet.
    const isHeld = lease ? !!spec.holderIdentity && !isMine : !this.#leading;
    if (isHeld && performance.now() < (this.#observed?.expiresAt ?? 0)) return;

    const sentAt = performance.now();
    const now = microTime(this.client.now());
    await this.#write(lease, {
      ...spec,
      holderIdentity: identity,
      leaseDurationSeconds: LEASE_SECONDS,
      renewTime: now,
      ...(isMine ? {} : { acquireTime: now, leaseTransitions: (spec.leaseTransitions ?? -1) + 1 }),
    });
    // After a lapse, the work that was refused in the meantime has to be taken up again.
    if (!this.isLeader) this.#setLeading(false);
    this.#renewedAt = sentAt;
    this.#observed = undefined;
    if (!stop.aborted) this.#setLeading(true);
  }

  #write(lease: Lease | undefined, spec: Lease["spec"]): Promise<unknown> {
    const call = { resource: LEASES, namespace: this.options.namespace, timeoutMs: REQUEST_TIMEOUT_MS };
    return lease
      ? this.client.json({ ...call, verb: "update", name: LEASE_NAME, body: { ...lease, spec } })
      : this.client.json({ ...call, verb: "create", body: { metadata: { name: LEASE_NAME }, spec } });
  }

  #setLeading(leading: boolean): void {
    if (this.#leading === leading) return;
    this.#leading = leading;
    if (leading) this.log.info({ identity: this.options.identity }, "became the leader");
    else this.log.warn("lost the lease; writing has stopped");
    this.options.onChange(leading);
  }
}
