import type { CoreV1Event } from "@kubernetes/client-node";
import { type Command, InvalidArgumentError } from "commander";
import { pause } from "../../../kube/backoff.ts";
import { KubeClient } from "../../../kube/client.ts";
import { ApiError, tolerate } from "../../../kube/errors.ts";
import type { Lease } from "../../../kube/lease.ts";
import { list } from "../../../kube/list.ts";
import { isField, LEASES, NODES, pathOf, resource } from "../../../kube/resources.ts";
import { sortedSet } from "../../../model/collections.ts";
import { messageOf } from "../../../model/text.ts";
import { parseTime } from "../../../model/time.ts";
import type { Wire } from "../../../model/wire.ts";
import { loadFleet } from "../../load.ts";
import { handle, outputOption, type ReaderOptions, wholeNumber } from "../../options.ts";
import { EXIT, type ExitCode, printStructured } from "../../terminal.ts";
import { allocatableNames, notYet, type Verdict, verdictOn } from "./query.ts";
import { awaitedOfKubelet, type Heartbeats, heard, type NodeLease } from "./query-kubelet.ts";
import { describeWait, printVerdicts, waitingLine } from "./view.ts";

/** Looks at the nodes again and again, and remembers what it has seen of each. */
class Observer {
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

interface WaitOptions extends ReaderOptions {
  readonly timeout: number;
  readonly oldBootId?: string;
}

const LOOK_EVERY_MS = 1000;

/**
 * The API server may be on the very node that reboots, so errors are waited out. As it starts it may even deny a right
 * for a moment, so a refusal ends the wait only if it comes at once, or lasts this long.
 */
const REFUSAL_PATIENCE_MS = 15_000;

const isRefusal = (error: unknown): boolean => error instanceof ApiError && error.status < 500 && error.status !== 429;

/** The verdicts, once all are ready or the time is up. If the last look failed, its error is thrown. */
async function watch(observer: Observer, { timeout, oldBootId }: WaitOptions): Promise<Verdict[]> {
  const deadline = performance.now() + timeout * 1000;
  const show = waitingLine();
  for (let giveUpAt = 0; ; await pause(Math.min(LOOK_EVERY_MS, deadline - performance.now()))) {
    const look = await observer.look().then(
      (verdicts) => ({ verdicts }),
      (error: unknown) => ({ error }),
    );
    const now = performance.now();
    if ("error" in look) {
      if (now >= deadline || (isRefusal(look.error) && now >= giveUpAt)) throw look.error;
      if (!isRefusal(look.error)) giveUpAt = now + REFUSAL_PATIENCE_MS;
      show(`waiting for the API server: ${messageOf(look.error)}`);
      continue;
    }
    giveUpAt = now + REFUSAL_PATIENCE_MS;
    // An old boot ID shows that the name is no typo, and a reimage may have deleted the Node for now.
    const [unknown] = observer.neverFound;
    if (unknown !== undefined && oldBootId === undefined) throw new Error(`there is no node named "${unknown}"`);
    if (now >= deadline || look.verdicts.every(({ ready }) => ready)) return look.verdicts;
    show(describeWait(look.verdicts));
  }
}

async function runWait(options: WaitOptions, args: string[]): Promise<ExitCode> {
  // kubectl wait takes node/NAME.
  const names = [...new Set(args.map((name) => name.replace(/^nodes?\//, "")))];
  if (options.oldBootId !== undefined && names.length > 1)
    throw new Error("--old-boot-id applies to one node, so name only one");
  // A name that no request can carry must not pass for an error that time may mend.
  for (const name of names) pathOf({ resource: NODES, name });
  const verdicts = await watch(new Observer(new KubeClient(options), names, options.oldBootId), options);
  if (!printStructured(options.output, { nodes: verdicts })) printVerdicts(verdicts, options.timeout);
  return verdicts.every(({ ready }) => ready) ? EXIT.nothing : EXIT.found;
}

/** What a script passes after a failed look-up differs from every boot ID, and so would pass for a reboot. */
function bootId(text: string): string {
  if (!/^[\w.:-]+$/.test(text.trim()) || text.trim() === "null")
    throw new InvalidArgumentError("It must be the node's status.nodeInfo.bootID from before the reboot.");
  return text.trim();
}

export function addWait(program: Command): void {
  const command = program
    .command("wait")
    .description(
      "wait until a node is ready after a restart: its kubelet and resources are back, its gate is open and the pods that the stand-in kept have started",
    )
    .argument("<node...>", "the nodes to wait for")
    .option("--timeout <seconds>", "exit 1 after this long, and say what is missing", wholeNumber(1, 604_800), 600)
    .option("--old-boot-id <id>", "the node's boot ID from before the reboot; first wait for it to change", bootId)
    .addOption(outputOption());
  handle(command, runWait);
}
