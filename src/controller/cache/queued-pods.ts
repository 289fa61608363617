import type { KubeClient } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import { PODS, UNSCHEDULED_PODS } from "../../kube/resources.ts";
import { asksForAny } from "../../model/container.ts";
import { type Pod, slimPod } from "../../model/pod.ts";
import type { RawPod } from "../../model/raw-pod.ts";
import type { Log } from "../../telemetry/log.ts";

/** The pods that wait for a node and request an extended resource. */
export class QueuedPods {
  readonly informer: Informer<RawPod, Pod>;
  #all: readonly Pod[] | undefined;

  constructor(client: KubeClient, log: Log, onChange: () => void) {
    const changed = () => {
      this.#all = undefined;
      onChange();
    };
    this.informer = new Informer<RawPod, Pod>(client, log, {
      resource: PODS,
      query: { fieldSelector: UNSCHEDULED_PODS },
      slim: slimPod,
      keyBy: "uid",
      onChange: (before, after) => {
        if (!(before && after) && asksForAny((after ?? before)?.containers ?? []) && this.informer.state === "synced")
          changed();
      },
      onState: changed,
    });
  }

  /** Undefined until they are listed. */
  get all(): readonly Pod[] | undefined {
    if (this.informer.state !== "synced") return undefined;
    this.#all ??= [...this.informer.items.values()].filter(({ containers }) => asksForAny(containers));
    return this.#all;
  }
}
