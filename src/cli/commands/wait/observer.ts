import type { CoreV1Event } from "@kubernetes/client-node";
import type { KubeClient } from "../../../kube/client.ts";
import { tolerate } from "../../../kube/errors.ts";
import type { Lease } from "../../../kube/lease.ts";
import { list } from "../../../kube/list.ts";
import { isField, LEASES, resource } from "../../../kube/resources.ts";
import { sortedSet } from "../../../model/collections.ts";
import { parseTime } from "../../../model/time.ts";
import type { Wire } from "../../../model/wire.ts";
import { loadFleet } from "../../load.ts";
import { allocatableNames, notYet, type Verdict, verdictOn } from "./query.ts";
import { awaitedOfKubelet, type Heartbeats, heard, type NodeLease } from "./query-kubelet.ts";

/** Looks at the nodes again and again, and remembers what it has seen of each. */
export class Observer {
  readonly #heartbeats = new Map<string, Heartbeats>();
  readonly #seen = new Map<string, string[]>();

  constructor(
    private readonly client: KubeClient,
    private readonly names: readonly string[],
    private readonly oldBootId: string | undefined,
  ) {}

  /** The named nodes that no look has found. */
  get neverFound(): string[] {
    return this.names.filter((name) => !this.#heartbeats.has(name));
  }

  async look(): Promise<Verdict[]> {
    const { client, names } = this;
    const leases = await Promise.all(names.map((name) => this.#lease(name)));
    const starts = await Promise.all(names.map((name) => this.#starts(name)));
    const question = { names, pods: true, readiness: true, daemonSets: "named", nodesAreOptional: true } as const;
    const { nodes, inputOf } = await loadFleet(client, question);
    return names.map((name, index) => {
      const node = nodes.find((each) => each.name === name);
      if (!node) return notYet(name, "there is no Node of that name");
      const heartbeats = heard(this.#heartbeats.get(name), leases[index], node, performance.now());
      const seen = sortedSet([...(this.#seen.get(name) ?? []), ...allocatableNames(node)]);
      this.#heartbeats.set(name, heartbeats);
      this.#seen.set(name, seen);
      const awaited = awaitedOfKubelet(node, heartbeats, this.oldBootId, starts[index]);
      return awaited === undefined ? verdictOn(inputOf(node), seen) : notYet(name, awaited);
    });
  }

  async #starts(name: string): Promise<number[] | undefined> {
    const fieldSelector = `${isField("involvedObject.name", name)},involvedObject.kind=Node,reason=Starting,source=kubelet`;
    const options = { resource: resource("Event", "events"), namespace: "default", query: { fieldSelector } };
    const startedAt = ({ lastTimestamp }: Wire<CoreV1Event>) => parseTime(lastTimestamp) ?? 0;
    return (await list(this.client, options, startedAt).catch(tolerate(403)))?.items;
  }

  async #lease(name: string): Promise<NodeLease | undefined> {
    const lease = await this.client
      .json<Lease>({ verb: "get", resource: LEASES, namespace: "kube-node-lease", name })
      .catch(tolerate(404));
    return lease && { renewTime: lease.spec?.renewTime ?? undefined, seconds: lease.spec?.leaseDurationSeconds ?? 40 };
  }
}
