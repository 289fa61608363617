// Whether the kubelet has admitted its pods. It gives no exact signal: it lists each pod just before it admits it, one
// after another, and lists static pods long before the API server answers.
import { groupBy } from "../model/collections.ts";
import type { Allocation, Checkpoint } from "./checkpoint.ts";
import type { Client } from "./grpc.ts";
import type { Prepared } from "./prepare.ts";
import { type ListedPod, listPods } from "./protocol.ts";

/** How long the list must stay the same, once every pod in the checkpoint is in it. */
const QUIET_MS = 250;

/**
 * The same while one is missing. It may have ended or been deleted, or hold its device in an init container, which is not
 * listed. But the kubelet may also be slow, and leaving too early fails the pod.
 */
const DOUBTFUL_QUIET_MS = 1000;

interface Signs {
  readonly pods: readonly ListedPod[];
  /** What the checkpoint had, of the stand-in's resources, as this kubelet started. */
  readonly saved: readonly Allocation[];
  /** The UIDs of the pods that are still in the checkpoint. */
  readonly remaining: ReadonlySet<string>;
  /** The resources for which the kubelet has asked the stand-in to hand out a device. */
  readonly asked: ReadonlySet<string>;
}

/** A static pod's UID is a hash, with no dashes. */
const isStaticUID = (uid: string): boolean => !uid.includes("-");

/** The kubelet ends the name of every static pod with a dash and the Node's name. */
const mayAllBeStatic = (pods: readonly ListedPod[]): boolean =>
  pods.every(({ name }) => name.includes("-")) && new Set(pods.map(({ name }) => name.split("-").at(-1))).size <= 1;

const keyOf = (container: string, resource: string, id: string): string => `${container} ${resource} ${id}`;

/** How long the list must stay the same before the stand-in leaves. For ever, while no pod is from the API server. */
export function quietNeededMs({ pods, saved, remaining, asked }: Signs): number {
  const listed = new Set(
    pods.flatMap(({ devices }) =>
      devices.flatMap(({ container, resource, ids }) => ids.map((id) => keyOf(container, resource, id))),
    ),
  );
  const isListed = ({ container, resource, devices }: Allocation) =>
    devices.some(({ id }) => listed.has(keyOf(container, resource, id)));
  const holders = [...groupBy(saved, ({ podUID }) => podUID)].map(([uid, each]) => ({
    uid,
    isListed: each.some(isListed),
  }));
  const isHeldByStaticPod = (name: string) => saved.some((each) => each.resource === name && isStaticUID(each.podUID));
  const hasHeardFromApiServer =
    !mayAllBeStatic(pods) ||
    // The kubelet takes a pod out of its checkpoint only once it knows all of its pods.
    holders.some(({ uid, isListed }) => !remaining.has(uid) || (isListed && !isStaticUID(uid))) ||
    saved.some(({ resource }) => asked.has(resource) && !isHeldByStaticPod(resource));
  if (!hasHeardFromApiServer) return Number.POSITIVE_INFINITY;
  return holders.every(({ uid, isListed }) => isListed || !remaining.has(uid)) ? QUIET_MS : DOUBTFUL_QUIET_MS;
}

/** A kubelet that is slow to list its pods is as slow to admit one, and the list stands still meanwhile. */
const quietAfterAnswer = (tookMs: number): number => Math.min(tookMs * 10, 5000);

/**
 * A pod that the stand-in refuses is replaced, and refused again. Before 1.34 the kubelet lists Failed pods too, so its
 * list would never stand still. Changes count only for this long after the first refusal.
 */
const CHURN_MS = 5000;

const REWRITE_EVERY_MS = 2000;

/** What the kubelet shows by this look, it had done by the time that it got the stand-in's lists, or very nearly. */
const FIRST_LOOKS = 3;

const podsOf = (allocations: readonly Allocation[]) => new Set(allocations.map(({ podUID }) => podUID));

/** Watches one kubelet until it has admitted its pods. */
export class Admission {
  /** When that was seen, on the monotonic clock. */
  at: number | undefined;
  readonly asked = new Set<string>();
  /** The pods that the kubelet has not given up, of those that held the stand-in's devices. */
  remaining: ReadonlySet<string>;
  #list: string | undefined;
  #listSince = 0;
  #rewrittenAt = 0;
  #looks = 0;
  #slowestMs = 0;
  #refusedAt = Infinity;
  #hadPodsAtOnce = false;

  constructor(
    private readonly api: Client,
    private readonly prepared: Prepared,
    private readonly checkpoint: () => Checkpoint | undefined,
  ) {
    this.remaining = podsOf(prepared.saved);
  }

  /** A pod that was deleted while the node was down is given up too, so that alone does not show it. */
  get wasTooLate(): boolean {
    return this.#hadPodsAtOnce && this.remaining.size < podsOf(this.prepared.saved).size;
  }

  async look(hasListed: boolean): Promise<void> {
    const { saved, marker } = this.prepared;
    const askedAt = performance.now();
    const pods = await listPods(this.api).catch(() => undefined);
    // Only the kubelet's own answers prove that the list stood still.
    if (!pods) return;
    this.#slowestMs = Math.max(this.#slowestMs, performance.now() - askedAt);
    const list = pods
      .map(({ namespace, name, devices }) => `${namespace}/${name}/${devices.length}`)
      .sort()
      .join();
    if (this.asked.size > 0) this.#refusedAt = Math.min(this.#refusedAt, askedAt);
    if (list !== this.#list && askedAt < this.#refusedAt + CHURN_MS) this.#listSince = performance.now();
    // Any plugin's list makes the kubelet write its checkpoint, which then shows the pods that it has given up.
    if (list !== this.#list || askedAt > this.#rewrittenAt + REWRITE_EVERY_MS) {
      this.#rewrittenAt = askedAt;
      void marker.sendList();
    }
    this.#list = list;
    const known = podsOf(this.checkpoint()?.allocations ?? saved);
    this.remaining = podsOf(saved.filter(({ podUID }) => known.has(podUID)));
    const quietMs = quietNeededMs({ pods, saved, remaining: this.remaining, asked: this.asked });
    if (hasListed) this.#looks++;
    if (Number.isFinite(quietMs) && this.#looks <= FIRST_LOOKS) this.#hadPodsAtOnce = true;
    if (askedAt - this.#listSince >= Math.max(quietMs, quietAfterAnswer(this.#slowestMs))) this.at = performance.now();
  }
}
